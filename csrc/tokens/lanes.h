// The inner loop of region matching, for each instruction set.
//
// add_up(tables, block, sums, stride) gives kQueries query tokens their sums with the kBlock stored tokens of a block.
#pragma once

#include <cstdint>

#include "common/simd.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace insearch::tokens {

constexpr int kNibbles = 32, kBlock = 64, kQueries = 4;

struct Tables {
  uint8_t values[kNibbles][kQueries][16];
};

struct alignas(64) Block {
  uint8_t nibbles[kNibbles][kBlock];
};

struct PortableLanes {
  static void add_up(const Tables& tables, const Block& block, uint8_t* sums, int64_t stride) {
    for (int q = 0; q < kQueries; ++q) {
      for (int token = 0; token < kBlock; ++token) {
        int sum = 0;
        for (int n = 0; n < kNibbles; ++n) sum += tables.values[n][q][block.nibbles[n][token]];
        sums[q * stride + token] = uint8_t(sum);
      }
    }
  }
};

#if defined(__x86_64__)
struct Avx2Lanes {
  INSEARCH_AVX2 static void add_up(const Tables& tables, const Block& block, uint8_t* sums, int64_t stride) {
    __m256i totals[kQueries][2] = {};
#pragma GCC unroll 32
    for (int n = 0; n < kNibbles; ++n) {
      const __m256i* row = reinterpret_cast<const __m256i*>(block.nibbles[n]);
      __m256i nibbles[2] = {row[0], row[1]};
      asm("" : "+x"(nibbles[0]), "+x"(nibbles[1]));  // in registers, or each shuffle would load them again
      for (int q = 0; q < kQueries; ++q) {
        const __m256i table =
            _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(tables.values[n][q])));
        for (int half = 0; half < 2; ++half) {
          totals[q][half] = _mm256_add_epi8(totals[q][half], _mm256_shuffle_epi8(table, nibbles[half]));
          asm("" : "+x"(totals[q][half]));  // in order, or the unrolled sums would be regrouped and spilled
        }
      }
    }
    for (int q = 0; q < kQueries; ++q) {
      for (int half = 0; half < 2; ++half) {
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(sums + q * stride) + half, totals[q][half]);
      }
    }
  }
};
#elif defined(__aarch64__)
struct NeonLanes {
  static void add_up(const Tables& tables, const Block& block, uint8_t* sums, int64_t stride) {
    uint8x16_t totals[kQueries][4] = {};
    for (int n = 0; n < kNibbles; ++n) {
      for (int q = 0; q < kQueries; ++q) {
        const uint8x16_t table = vld1q_u8(tables.values[n][q]);
        for (int part = 0; part < 4; ++part) {
          totals[q][part] = vaddq_u8(totals[q][part], vqtbl1q_u8(table, vld1q_u8(block.nibbles[n] + 16 * part)));
        }
      }
    }
    for (int q = 0; q < kQueries; ++q) {
      for (int part = 0; part < 4; ++part) vst1q_u8(sums + q * stride + 16 * part, totals[q][part]);
    }
  }
};
#endif

}  // namespace insearch::tokens
