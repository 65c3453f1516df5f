// The inner loops of the neighbour search, for each instruction set.
//
// A panel is 48 vectors of int16 in three strips, each laid out [pair of dimensions][16 vectors][2]. Each set has
//   multiply(a, b, pairs, tile)   tile[i][j] = the dot product of vector i of panel a and vector j of panel b
//   reaching(values, bar)         a bit for each of 48 values that reaches the bar
//   transpose(in, out)
#pragma once

#include <cstdint>
#include <cstring>

#include "common/rank_key.h"
#include "common/simd.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace insearch::graph {

constexpr int kStrip = 16, kStrips = 3, kPanel = kStrips * kStrip;

struct Pair {
  int16_t first, second;
};

using Tile = int32_t[kPanel][kPanel];

// Where a vector's first pair lies in its panel. The next is kStrip further.
inline int64_t place_in_panel(int vector, int64_t pairs) { return vector / kStrip * kStrip * pairs + vector % kStrip; }

struct PortableLanes {
  static void multiply(const Pair* a, const Pair* b, int64_t pairs, Tile& tile) {
    for (int j = 0; j < kPanel; j += kStrip) {
      for (int i = 0; i < kPanel; ++i) {
        const Pair *x = a + place_in_panel(i, pairs), *y = b + place_in_panel(j, pairs);
        int32_t sums[kStrip] = {};
        for (int64_t p = 0; p < pairs; ++p, x += kStrip, y += kStrip) {
#pragma GCC unroll 1
          for (int c = 0; c < kStrip; ++c) sums[c] += x->first * y[c].first + x->second * y[c].second;
        }
        memcpy(&tile[i][j], sums, sizeof(sums));
      }
    }
  }

  static uint64_t reaching(const int32_t* values, int32_t bar) {
    uint64_t bits = 0;
    for (int i = 0; i < kPanel; ++i) bits |= uint64_t(values[i] >= bar) << i;
    return bits;
  }

  static void transpose(const Tile& in, Tile& out) {
    for (int i = 0; i < kPanel; ++i) {
      for (int j = 0; j < kPanel; ++j) out[j][i] = in[i][j];
    }
  }
};

#if defined(__x86_64__)

class Avx2Lanes {
 public:
  INSEARCH_AVX2 static void multiply(const Pair* a, const Pair* b, int64_t pairs, Tile& tile) {
    for (int j = 0; j < kPanel; j += kStrip) {
      for (int i = 0; i < kPanel; i += kStrip) {
        const Pair *x = a + place_in_panel(i, pairs), *y = b + place_in_panel(j, pairs);
        multiply_rows<true>(x, y, pairs, &tile[i][j]);
        multiply_rows<false>(x + 6, y, pairs, &tile[i + 6][j]);
        multiply_rows<false>(x + 11, y, pairs, &tile[i + 11][j]);
      }
    }
  }

  INSEARCH_AVX2 static uint64_t reaching(const int32_t* values, int32_t bar) {
    uint64_t below = 0;
    for (int i = 0; i < kPanel; i += 8) {
      const __m256i less = _mm256_cmpgt_epi32(_mm256_set1_epi32(bar), load(values + i));
      below |= uint64_t(_mm256_movemask_ps(_mm256_castsi256_ps(less))) << i;
    }
    return below ^ ((uint64_t(1) << kPanel) - 1);
  }

  // Two blocks of 4 x 4 at a time, one in each half of the registers.
  INSEARCH_AVX2 static void transpose(const Tile& in, Tile& out) {
    for (int i = 0; i < kPanel; i += 8) {
      for (int j = 0; j < kPanel; j += 4) {
        __m256i rows[4];
        for (int r = 0; r < 4; ++r) {
          rows[r] = _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(&in[i + r + 4][j]),
                                        reinterpret_cast<const __m128i*>(&in[i + r][j]));
        }
        const __m256i a = _mm256_unpacklo_epi32(rows[0], rows[1]), b = _mm256_unpacklo_epi32(rows[2], rows[3]);
        const __m256i c = _mm256_unpackhi_epi32(rows[0], rows[1]), d = _mm256_unpackhi_epi32(rows[2], rows[3]);
        store(&out[j][i], _mm256_unpacklo_epi64(a, b)), store(&out[j + 1][i], _mm256_unpackhi_epi64(a, b));
        store(&out[j + 2][i], _mm256_unpacklo_epi64(c, d)), store(&out[j + 3][i], _mm256_unpackhi_epi64(c, d));
      }
    }
  }

 private:
  INSEARCH_AVX2 static __m256i load(const void* at) { return _mm256_loadu_si256(static_cast<const __m256i*>(at)); }
  INSEARCH_AVX2 static void store(void* at, __m256i value) { _mm256_storeu_si256(static_cast<__m256i*>(at), value); }

  // The products of one vector with a strip.
  struct Sums {
    __m256i low, high;

    // With intrinsics the compiler computes all products first, and runs out of registers.
    INSEARCH_AVX2 void add(Pair pair, __m256i first, __m256i second) {
      __m256i x = _mm256_set1_epi32(same_bits<int32_t>(pair)), products;
      asm("vpmaddwd %4, %2, %3; vpmaddwd %5, %2, %2; vpaddd %3, %0, %0; vpaddd %2, %1, %1"
          : "+x"(low), "+x"(high), "+&x"(x), "=&x"(products)
          : "x"(first), "x"(second));
    }

    INSEARCH_AVX2 void write(int32_t* out, int row) const {
      store(out + row * kPanel, low), store(out + row * kPanel + 8, high);
    }
  };

  // Five or six vectors by a strip.
  template <bool kSix>
  INSEARCH_AVX2 static void multiply_rows(const Pair* x, const Pair* y, int64_t pairs, int32_t* out) {
    Sums s0{}, s1{}, s2{}, s3{}, s4{}, s5{};  // an array would stay in memory
    for (const Pair* end = y + pairs * kStrip; y < end; x += kStrip, y += kStrip) {
      const __m256i low = load(y), high = load(y + 8);
      s0.add(x[0], low, high), s1.add(x[1], low, high), s2.add(x[2], low, high);
      s3.add(x[3], low, high), s4.add(x[4], low, high);
      if (kSix) s5.add(x[5], low, high);
    }
    s0.write(out, 0), s1.write(out, 1), s2.write(out, 2), s3.write(out, 3), s4.write(out, 4);
    if (kSix) s5.write(out, 5);
  }
};

class VnniLanes : public Avx2Lanes {
 public:
  INSEARCH_VNNI static void multiply(const Pair* a, const Pair* b, int64_t pairs, Tile& tile) {
    constexpr int kRows = 8;
    for (int i = 0; i < kPanel; i += kRows) {
      const Pair* x = a + place_in_panel(i, pairs);
      __m512i sums[kRows * kStrips];
#pragma GCC unroll 24
      for (int s = 0; s < kRows * kStrips; ++s) sums[s] = _mm512_setzero_si512();
      for (int64_t at = 0; at < pairs * kStrip; at += kStrip) {
        __m512i strips[kStrips];
#pragma GCC unroll 3
        for (int c = 0; c < kStrips; ++c) strips[c] = _mm512_loadu_si512(b + c * kStrip * pairs + at);
#pragma GCC unroll 24
        for (int s = 0; s < kRows * kStrips; ++s) sums[s] = add(sums[s], x[at + s / kStrips], strips[s % kStrips]);
      }
#pragma GCC unroll 24
      for (int s = 0; s < kRows * kStrips; ++s)
        _mm512_storeu_si512(&tile[i + s / kStrips][s % kStrips * kStrip], sums[s]);
    }
  }

  INSEARCH_VNNI static uint64_t reaching(const int32_t* values, int32_t bar) {
    uint64_t bits = 0;
    for (int i = 0; i < kPanel; i += 16) {
      bits |= uint64_t(_mm512_cmpge_epi32_mask(_mm512_loadu_si512(values + i), _mm512_set1_epi32(bar))) << i;
    }
    return bits;
  }

 private:
  // Around the intrinsic, GCC 12 copies each sum to another register and back.
  INSEARCH_VNNI static __m512i add(__m512i sum, Pair pair, __m512i strip) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(_mm512_set1_epi32(same_bits<int32_t>(pair))), "v"(strip));
    return sum;
  }
};

#elif defined(__aarch64__)

class NeonLanes : public PortableLanes {
 public:
  static void multiply(const Pair* a, const Pair* b, int64_t pairs, Tile& tile) {
    for (int j = 0; j < kPanel; j += kStrip) {
      for (int i = 0; i < kPanel; i += 4) {
        const Pair *x = a + place_in_panel(i, pairs), *y = b + place_in_panel(j, pairs);
        int32x4_t sums[4][4] = {};
        for (int64_t p = 0; p < pairs; ++p, x += kStrip, y += kStrip) {
          const int16x8x2_t strip[2] = {vld2q_s16(&y->first), vld2q_s16(&y[8].first)};
          const int16x8_t rows = vld1q_s16(&x->first);
          add<0>(sums, rows, strip), add<1>(sums, rows, strip), add<2>(sums, rows, strip), add<3>(sums, rows, strip);
        }
#pragma GCC unroll 16
        for (int s = 0; s < 16; ++s) vst1q_s32(&tile[i + s / 4][j + 4 * (s % 4)], sums[s / 4][s % 4]);
      }
    }
  }

  static uint64_t reaching(const int32_t* values, int32_t bar) {
    uint64_t bits = 0;
    for (int first = 0; first < kPanel; first += kPanel / 2) {
      uint32x4_t some{}, lanes{1, 2, 4, 8};
      for (int i = first; i < first + kPanel / 2; i += 4, lanes <<= 4) {
        some |= vcgeq_s32(vld1q_s32(values + i), vdupq_n_s32(bar)) & lanes;
      }
      bits |= uint64_t(vaddvq_u32(some)) << first;
    }
    return bits;
  }

 private:
  template <int kRow>
  static void add(int32x4_t (&sums)[4][4], int16x8_t rows, const int16x8x2_t (&strip)[2]) {
#pragma GCC unroll 2
    for (int c = 0; c < 2; ++c) {
      int32x4_t &low = sums[kRow][2 * c], &high = sums[kRow][2 * c + 1];
      low = vmlal_laneq_s16(low, vget_low_s16(strip[c].val[0]), rows, 2 * kRow);
      high = vmlal_high_laneq_s16(high, strip[c].val[0], rows, 2 * kRow);
      low = vmlal_laneq_s16(low, vget_low_s16(strip[c].val[1]), rows, 2 * kRow + 1);
      high = vmlal_high_laneq_s16(high, strip[c].val[1], rows, 2 * kRow + 1);
    }
  }
};

#endif

}  // namespace insearch::graph
