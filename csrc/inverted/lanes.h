// The inner loops of scoring. Dense runs and the scan of the sums have a version for each instruction set. Sparse runs
// are fastest in scalar code, four fields to a register: each posting needs a scalar load and store anyway.
//
// Every loop adds weight * count to a sum with the same rounding, so that equal documents get equal scores.
#pragma once

#include <algorithm>
#include <array>

#include "common/simd.h"
#include "inverted/format.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace insearch::inverted {

constexpr int kLine = 16;      // sums in a cache line
constexpr int kBlock = kLine;  // lines that are scanned together, whose scales fill a line
constexpr int kQuad = kGroup / 2;
constexpr uint32_t kMostWidth = 16, kMostCountBits = 8;  // wider runs take the plain loop
// The sums that `add_run` may touch. Past a tile's own are those that a damaged run reaches before it is stopped.
constexpr size_t kReachableSums = (kGroup + 1) * size_t(kMostTile) + kLine;

inline constexpr auto kCounts = [] {
  std::array<float, 1 << kMostCountBits> counts{};
  for (size_t code = 0; code < counts.size(); ++code) counts[code] = code + 1;
  return counts;
}();

// A run's last group is decoded whole, which is cheaper than a branch. Its spare places add 0 to the next sums.
template <class Lanes, bool kCounted>
void add_sparse(Run run, const uint8_t* fields, float weight, float* sums) {
  static constexpr float kHeld[2 * kGroup] = {1, 1, 1, 1, 1, 1, 1, 1};
  const size_t width = run.width(), count_bits = kCounted ? run.count_bits() : 0;
  const float* limit = sums + kMostTile;
  const auto add_group = [&](auto is_last, size_t size) {
#pragma GCC unroll 2
    for (size_t first = 0; first < kGroup; first += kQuad) {
      uint64_t quad = load<uint64_t>(fields + first * width / 8) >> first * width % 8;
      if (is_last) quad = Lanes::low_bits(quad, (std::max(size, first) - first) * width);
#pragma GCC unroll 4
      for (size_t i = first; i < first + kQuad; ++i, quad >>= width) {
        sums += Lanes::low_bits(quad, width) >> count_bits;
        const float count = kCounted ? kCounts[Lanes::low_bits(quad, count_bits)] : 1;
        sums[i] += weight * (is_last ? count * kHeld[kGroup - size + i] : count);
      }
    }
    sums += kGroup, fields += width;
  };
  size_t left = run.fields();
  for (; left > kGroup && sums < limit; left -= kGroup) add_group(std::false_type(), kGroup);
  if (sums < limit) add_group(std::true_type(), left);
}

inline void add_any(Run run, const uint8_t* fields, float weight, float* sums) {
  for_each_posting(run, fields, [=](uint32_t at, float count) { sums[at] += weight * count; });
}

struct PortableLanes {
  static constexpr auto add_dense = add_any;

  static uint64_t low_bits(uint64_t bits, size_t count) {
    return count < 64 ? bits & ((uint64_t(1) << count) - 1) : bits;
  }

  // A bit for each of a block of lines whose greatest sum, times the line's scale, reaches `least`.
  static uint32_t lines_reaching(const float* sums, const float* scales, float least) {
    uint32_t bits = 0;
    for (int line = 0; line < kBlock; ++line, sums += kLine) {
      int any = 0;
#pragma GCC unroll 1
      for (int i = 0; i < kLine; ++i) any |= sums[i] * scales[line] >= least;
      bits |= any << line;
    }
    return bits;
  }

  // A bit for each of a line of sums that, times its own scale, reaches `least`.
  static uint32_t reaching(const float* sums, const float* scales, float least) {
    uint32_t bits = 0;
    for (int i = 0; i < kLine; ++i) bits |= uint32_t(sums[i] * scales[i] >= least) << i;
    return bits;
  }
};

// A group of fields of up to 16 bits lies within 16 bytes. For each width: the four bytes from each field's first on,
// and the shift that is left to do.
struct alignas(64) Unpacking {
  uint8_t bytes[4 * kGroup];
  int32_t shifts[kGroup];
};

inline constexpr auto kUnpackings = [] {
  std::array<Unpacking, kMostWidth + 1> table{};
  for (uint32_t width = 0; width <= kMostWidth; ++width) {
    for (uint32_t i = 0; i < kGroup; ++i) {
      table[width].shifts[i] = i * width % 8;
      for (uint32_t j = 0; j < 4; ++j) table[width].bytes[4 * i + j] = i * width / 8 + j;
    }
  }
  return table;
}();

#if defined(__x86_64__)

struct Avx2Lanes {
  INSEARCH_AVX2 static uint64_t low_bits(uint64_t bits, size_t count) { return _bzhi_u64(bits, count); }

  INSEARCH_AVX2 static void add_dense(Run run, const uint8_t* fields, float weight, float* sums) {
    const size_t width = run.width();
    const __m256i bytes = _mm256_load_si256(reinterpret_cast<const __m256i*>(kUnpackings[width].bytes));
    const __m256i shifts = _mm256_load_si256(reinterpret_cast<const __m256i*>(kUnpackings[width].shifts));
#pragma GCC unroll 4
    for (float* end = sums + run.fields(); sums < end; sums += kGroup, fields += width) {
      const __m256i group = _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(fields)));
      const __m256i counts =
          _mm256_srlv_epi32(_mm256_shuffle_epi8(group, bytes), shifts) & _mm256_set1_epi32((1 << width) - 1);
      _mm256_store_ps(sums, _mm256_fmadd_ps(_mm256_set1_ps(weight), _mm256_cvtepi32_ps(counts), _mm256_load_ps(sums)));
    }
  }

  // The greatest sum of each of kLines lines. Each step halves the registers, and the places that a line has in one.
  template <int kLines>
  INSEARCH_AVX2 static __m256 greatest(const float* sums) {
    if constexpr (kLines == 1) {
      return _mm256_max_ps(_mm256_load_ps(sums), _mm256_load_ps(sums + 8));
    } else {
      const __m256 a = greatest<kLines / 2>(sums), b = greatest<kLines / 2>(sums + kLines / 2 * kLine);
      if (kLines == 8) return _mm256_max_ps(_mm256_permute2f128_ps(a, b, 0x20), _mm256_permute2f128_ps(a, b, 0x31));
      return _mm256_max_ps(_mm256_shuffle_ps(a, b, 0x88), _mm256_shuffle_ps(a, b, 0xdd));
    }
  }

  INSEARCH_AVX2 static uint32_t lines_reaching(const float* sums, const float* scales, float least) {
    return at_least(greatest<8>(sums) * _mm256_load_ps(scales), least) |
           at_least(greatest<8>(sums + 8 * kLine) * _mm256_load_ps(scales + 8), least) << 8;
  }

  INSEARCH_AVX2 static uint32_t reaching(const float* sums, const float* scales, float least) {
    return at_least(_mm256_load_ps(sums) * _mm256_load_ps(scales), least) |
           at_least(_mm256_load_ps(sums + 8) * _mm256_load_ps(scales + 8), least) << 8;
  }

  INSEARCH_AVX2 static uint32_t at_least(__m256 values, float least) {
    return _mm256_movemask_ps(_mm256_cmp_ps(values, _mm256_set1_ps(least), _CMP_GE_OQ));
  }
};

#elif defined(__aarch64__)

struct NeonLanes : PortableLanes {
  static void add_dense(Run run, const uint8_t* fields, float weight, float* sums) {
    const uint32_t width = run.width();
    const Unpacking how = kUnpackings[width];
    for (float* end = sums + run.fields(); sums < end; fields += width) {
      const uint8x16_t group = vld1q_u8(fields);
      for (int half = 0; half < 2; ++half, sums += 4) {
        const uint32x4_t words = vreinterpretq_u32_u8(vqtbl1q_u8(group, vld1q_u8(how.bytes + 16 * half)));
        const uint32x4_t counts = vshlq_u32(words, -vld1q_s32(how.shifts + 4 * half)) & ((1u << width) - 1);
        vst1q_f32(sums, vfmaq_n_f32(vld1q_f32(sums), vcvtq_f32_u32(counts), weight));
      }
    }
  }

  // The greatest sum of each of kLines lines, by pairs.
  template <int kLines>
  static float32x4_t greatest(const float* sums) {
    if constexpr (kLines == 1) {
      const float32x4x4_t line = vld1q_f32_x4(sums);
      return vmaxq_f32(vmaxq_f32(line.val[0], line.val[1]), vmaxq_f32(line.val[2], line.val[3]));
    } else {
      return vpmaxq_f32(greatest<kLines / 2>(sums), greatest<kLines / 2>(sums + kLines / 2 * kLine));
    }
  }

  static uint32_t lines_reaching(const float* sums, const float* scales, float least) {
    float most[kBlock];
    for (int line = 0; line < kBlock; line += 4) vst1q_f32(most + line, greatest<4>(sums + line * kLine));
    return reaching(most, scales, least);
  }

  static uint32_t reaching(const float* sums, const float* scales, float least) {
    uint32x4_t bits{}, lanes{1, 2, 4, 8};
    for (int i = 0; i < kLine; i += 4, lanes <<= 4) {
      bits |= vcgeq_f32(vld1q_f32(sums + i) * vld1q_f32(scales + i), vdupq_n_f32(least)) & lanes;
    }
    return vaddvq_u32(bits);
  }
};

#endif

template <class Lanes>
void add_run(Run run, const uint8_t* fields, float weight, float* sums) {
  if (run.width() > kMostWidth) return add_any(run, fields, weight, sums);
  if (run.dense()) return Lanes::add_dense(run, fields, weight, sums);
  if (run.count_bits() == 0) return add_sparse<Lanes, false>(run, fields, weight, sums);
  if (run.count_bits() <= kMostCountBits) return add_sparse<Lanes, true>(run, fields, weight, sums);
  add_any(run, fields, weight, sums);
}

}  // namespace insearch::inverted
