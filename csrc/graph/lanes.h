// The inner loops of the neighbour search, for each instruction set.
//
// A panel is 48 vectors of int16, laid out [pair of dimensions][vector][2]. Each set has
//   multiply(a, b, pairs, tile)   tile[i][j] = the dot product of a's vector i and b's vector j
//   keep(values, ids, size, bar, out_values, out_ids)   copies the entries that reach the bar, and returns how many.
//     It may work in place, reads `size` rounded up to kKeepStep, and may write that far.
#pragma once

#include <array>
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

constexpr int kPanel = 48;
constexpr int kKeepStep = 16;

struct Pair {
  int16_t first, second;
};

using Tile = int32_t[kPanel][kPanel];

struct PortableLanes {
  static void multiply(const Pair* a, const Pair* b, int64_t pairs, Tile& tile) {
    for (int i = 0; i < kPanel; ++i) {
      int32_t sums[kPanel] = {};
      for (int64_t p = 0; p < pairs; ++p) {
        const Pair x = a[p * kPanel + i], *row = b + p * kPanel;
        for (int j = 0; j < kPanel; ++j) sums[j] += x.first * row[j].first + x.second * row[j].second;
      }
      memcpy(tile[i], sums, sizeof(sums));
    }
  }

  static int keep(const int32_t* values, const int32_t* ids, int size, int32_t bar, int32_t* out_values,
                  int32_t* out_ids) {
    int kept = 0;
    for (int i = 0; i < size; ++i) {
      const int32_t value = values[i];
      out_values[kept] = value, out_ids[kept] = ids[i];
      kept += value >= bar;
    }
    return kept;
  }

  static void transpose(const Tile& in, Tile& out) {
    for (int i = 0; i < kPanel; ++i) {
      for (int j = 0; j < kPanel; ++j) out[j][i] = in[i][j];
    }
  }
};

#if defined(__x86_64__)

// For each mask of eight lanes, the lanes that it holds.
inline constexpr auto kKeptLanes = [] {
  std::array<std::array<uint8_t, 8>, 256> table{};
  for (int mask = 0; mask < 256; ++mask) {
    for (int lane = 0, kept = 0; lane < 8; ++lane) {
      if (mask >> lane & 1) table[mask][kept++] = lane;
    }
  }
  return table;
}();

struct Avx2Lanes {
  INSEARCH_AVX2 static __m256i load(const void* at) { return _mm256_loadu_si256(static_cast<const __m256i*>(at)); }
  INSEARCH_AVX2 static void store(void* at, __m256i value) { _mm256_storeu_si256(static_cast<__m256i*>(at), value); }

  // With intrinsics the compiler computes all products first, and runs out of registers.
  INSEARCH_AVX2 static __m256i add_products(__m256i sum, __m256i x, __m256i y) {
    __m256i products;
    asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(sum), "=&x"(products) : "x"(x), "x"(y));
    return sum;
  }

  INSEARCH_AVX2 static void multiply(const Pair* a, const Pair* b, int64_t pairs, Tile& tile) {
    constexpr int kRows = 6;
    for (int j = 0; j < kPanel; j += 16) {
      for (int i = 0; i < kPanel; i += kRows) {
        __m256i sums[kRows][2];
#pragma GCC unroll 6
for (int r = 0; r < kRows; ++r) sums[r][0] = sums[r][1] = _mm256_setzero_si256();
        for (int64_t at = 0; at < pairs * kPanel; at += kPanel) {
          const __m256i low = load(b + at + j), high = load(b + at + j + 8);
#pragma GCC unroll 6
          for (int r = 0; r < kRows; ++r) {
            const __m256i x = _mm256_set1_epi32(same_bits<int32_t>(a[at + i + r]));
            sums[r][0] = add_products(sums[r][0], x, low), sums[r][1] = add_products(sums[r][1], x, high);
          }
        }
#pragma GCC unroll 6
        for (int r = 0; r < kRows; ++r) store(&tile[i + r][j], sums[r][0]), store(&tile[i + r][j + 8], sums[r][1]);
      }
    }
  }

  INSEARCH_AVX2 static int keep(const int32_t* values, const int32_t* ids, int size, int32_t bar, int32_t* out_values,
                                int32_t* out_ids) {
    const __m256i below = _mm256_set1_epi32(bar - 1);
    int64_t kept = 0;
    for (int i = 0; i < size; i += 8) {
      const __m256i some = load(values + i);
      const uint32_t mask = _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpgt_epi32(some, below)));
      const __m256i lanes = _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(&kKeptLanes[mask])));
      store(out_ids + kept, _mm256_permutevar8x32_epi32(load(ids + i), lanes));
      store(out_values + kept, _mm256_permutevar8x32_epi32(some, lanes));
      kept += __builtin_popcount(mask);
    }
    return kept;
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
};

struct VnniLanes : Avx2Lanes {
  // Around the intrinsic, GCC 12 copies each sum to another register and back.
  INSEARCH_VNNI static __m512i add_products(__m512i sum, __m512i x, __m512i y) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(y));
    return sum;
  }

  INSEARCH_VNNI static void multiply(const Pair* a, const Pair* b, int64_t pairs, Tile& tile) {
    constexpr int kRows = 8, kRegisters = kPanel / 16;
    for (int i = 0; i < kPanel; i += kRows) {
      __m512i sums[kRows][kRegisters];
#pragma GCC unroll 24
for (int s = 0; s < kRows * kRegisters; ++s) sums[s / kRegisters][s % kRegisters] = _mm512_setzero_si512();
      for (int64_t at = 0; at < pairs * kPanel; at += kPanel) {
        __m512i columns[kRegisters];
#pragma GCC unroll 3
        for (int c = 0; c < kRegisters; ++c) columns[c] = _mm512_loadu_si512(b + at + 16 * c);
#pragma GCC unroll 8
        for (int r = 0; r < kRows; ++r) {
          const __m512i x = _mm512_set1_epi32(same_bits<int32_t>(a[at + i + r]));
#pragma GCC unroll 3
          for (int c = 0; c < kRegisters; ++c) sums[r][c] = add_products(sums[r][c], x, columns[c]);
        }
      }
#pragma GCC unroll 24
      for (int s = 0; s < kRows * kRegisters; ++s) {
        _mm512_storeu_si512(&tile[i + s / kRegisters][16 * (s % kRegisters)], sums[s / kRegisters][s % kRegisters]);
      }
    }
  }

  INSEARCH_VNNI static int keep(const int32_t* values, const int32_t* ids, int size, int32_t bar, int32_t* out_values,
                                int32_t* out_ids) {
    int64_t kept = 0;
    for (int i = 0; i < size; i += 16) {
      const __m512i some = _mm512_loadu_si512(values + i), their_ids = _mm512_loadu_si512(ids + i);
      const __mmask16 mask = _mm512_cmpge_epi32_mask(some, _mm512_set1_epi32(bar));
      _mm512_storeu_si512(out_ids + kept, _mm512_mask_compress_epi32(their_ids, mask, their_ids));
      _mm512_storeu_si512(out_values + kept, _mm512_mask_compress_epi32(some, mask, some));
      kept += __builtin_popcount(mask);
    }
    return kept;
  }
};

#elif defined(__aarch64__)

struct NeonLanes : PortableLanes {
  template <int kRow>
  static void add_products(int32x4_t (&sums)[4][4], int16x8_t x, const int16x8x2_t (&columns)[2]) {
#pragma GCC unroll 2
    for (int c = 0; c < 2; ++c) {
      int32x4_t &low = sums[kRow][2 * c], &high = sums[kRow][2 * c + 1];
      low = vmlal_laneq_s16(low, vget_low_s16(columns[c].val[0]), x, 2 * kRow);
      high = vmlal_high_laneq_s16(high, columns[c].val[0], x, 2 * kRow);
      low = vmlal_laneq_s16(low, vget_low_s16(columns[c].val[1]), x, 2 * kRow + 1);
      high = vmlal_high_laneq_s16(high, columns[c].val[1], x, 2 * kRow + 1);
    }
  }

  static void multiply(const Pair* a, const Pair* b, int64_t pairs, Tile& tile) {
    for (int j = 0; j < kPanel; j += 16) {
      for (int i = 0; i < kPanel; i += 4) {
        int32x4_t sums[4][4] = {};
        for (int64_t at = 0; at < pairs * kPanel; at += kPanel) {
          const int16x8x2_t columns[2] = {vld2q_s16(&b[at + j].first), vld2q_s16(&b[at + j + 8].first)};
          const int16x8_t x = vld1q_s16(&a[at + i].first);
          add_products<0>(sums, x, columns), add_products<1>(sums, x, columns);
          add_products<2>(sums, x, columns), add_products<3>(sums, x, columns);
        }
#pragma GCC unroll 16
        for (int s = 0; s < 16; ++s) vst1q_s32(&tile[i + s / 4][j + 4 * (s % 4)], sums[s / 4][s % 4]);
      }
    }
  }
};

#endif

}  // namespace insearch::graph
