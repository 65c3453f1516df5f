// Vectors of 256 bits, for multiply.h. The file that includes this defines KERNEL, and adds the integer `dot`.
#pragma once

#include <immintrin.h>

#include <cstdint>

namespace insearch::networks {
namespace {

using Floats = __m256;
using Ints = __m256i;
constexpr int kLanes = 8, kWidest = 2;  // the most vectors side by side in a tile

KERNEL inline Floats all(float value) { return _mm256_set1_ps(value); }
KERNEL inline Ints all(int32_t value) { return _mm256_set1_epi32(value); }
KERNEL inline Floats greater(Floats a, Floats b) { return _mm256_max_ps(a, b); }
KERNEL inline Floats lesser(Floats a, Floats b) { return _mm256_min_ps(a, b); }
KERNEL inline Floats permuted(Floats a, Ints lanes) { return _mm256_permutevar8x32_ps(a, lanes); }
KERNEL inline Floats as_floats(Ints a) { return _mm256_cvtepi32_ps(a); }
KERNEL inline Ints rounded(Floats a) { return _mm256_cvtps_epi32(a); }

// Stores values from 0 to 255.
KERNEL inline void store_bytes(uint8_t* out, Ints a) {
  const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(a), _mm256_extracti128_si256(a, 1));
  _mm_storel_epi64(reinterpret_cast<__m128i*>(out), _mm_packus_epi16(shorts, shorts));
}

}  // namespace
}  // namespace insearch::networks
