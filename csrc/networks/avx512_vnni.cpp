#if defined(__x86_64__)
#include <immintrin.h>

#include <cstdint>

#include "common/simd.h"
#define KERNEL INSEARCH_VNNI

namespace insearch::networks {
namespace {

// As in lanes256.h. The masked forms spare GCC 12's false warnings about the plain ones.
using Floats = __m512;
using Ints = __m512i;
constexpr int kLanes = 16, kWidest = 4, kByteRows = 6;

KERNEL inline Floats all(float value) { return _mm512_set1_ps(value); }
KERNEL inline Ints all(int32_t value) { return _mm512_set1_epi32(value); }
KERNEL inline Floats greater(Floats a, Floats b) { return _mm512_maskz_max_ps(-1, a, b); }
KERNEL inline Floats lesser(Floats a, Floats b) { return _mm512_maskz_min_ps(-1, a, b); }
KERNEL inline Floats permuted(Floats a, Ints lanes) { return _mm512_maskz_permutexvar_ps(-1, lanes, a); }
KERNEL inline Floats as_floats(Ints a) { return _mm512_maskz_cvtepi32_ps(-1, a); }
KERNEL inline Ints rounded(Floats a) { return _mm512_maskz_cvtps_epi32(-1, a); }

KERNEL inline void store_bytes(uint8_t* out, Ints a) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(out), _mm512_maskz_cvtepi32_epi8(-1, a));
}

KERNEL inline Ints dot(Ints sums, Ints bytes, Ints weights) {
  // GCC copies the sums round the intrinsic, and then runs out of registers.
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(bytes), "v"(weights));
  return sums;
}

}  // namespace
}  // namespace insearch::networks

#include "networks/convolution.h"
#include "networks/transformer.h"

const insearch::networks::Kernels insearch::networks::kAvx512Vnni{"avx512-vnni", encode, convolve};
#endif
