// For processors that have VNNI but not AVX-512, as Intel's have since Alder Lake.
#if defined(__x86_64__) && __has_include(<avxvnniintrin.h>)
#define KERNEL __attribute__((target("avx2,fma,avxvnni")))
#include "networks/lanes256.h"

namespace insearch::networks {
namespace {

constexpr int kByteRows = 6;

KERNEL inline Ints dot(Ints sums, Ints bytes, Ints weights) {
  // GCC copies the sums round the intrinsic, and then runs out of registers.
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(bytes), "x"(weights));
  return sums;
}

}  // namespace
}  // namespace insearch::networks

#include "networks/convolution.h"
#include "networks/transformer.h"

const insearch::networks::Kernels insearch::networks::kAvxVnni{"avx-vnni", encode, convolve};
#endif
