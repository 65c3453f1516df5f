#if defined(__x86_64__)
#include "common/simd.h"
#define KERNEL INSEARCH_AVX2
#include "networks/lanes256.h"

namespace insearch::networks {
namespace {

constexpr int kByteRows = 4;  // the other registers hold the 16-bit products

KERNEL inline Ints dot(Ints sums, Ints bytes, Ints weights) {
  return _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_maddubs_epi16(bytes, weights), _mm256_set1_epi16(1)));
}

}  // namespace
}  // namespace insearch::networks

#include "networks/convolution.h"
#include "networks/transformer.h"

const insearch::networks::Kernels insearch::networks::kAvx2{"avx2", encode, convolve};
#endif
