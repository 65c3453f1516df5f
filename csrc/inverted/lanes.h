// The inner loops of scoring, for each instruction set.
//
// Each adds weight * count to a document's sum with the same rounding whatever the kind of run, so that equal
// documents get equal scores.
#pragma once

#include <array>

#include "common/simd.h"
#include "inverted/format.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace insearch::inverted {

constexpr int kLine = 16;  // sums in a cache line

struct PortableLanes {
  static void add(Run run, const uint8_t* fields, float weight, float* sums) {
    for_each_posting(run, fields, [=](uint32_t document, float count) { sums[document] += weight * count; });
  }

  // Whether any of a line of sums, times `scale`, reaches `least`.
  static bool any_reaches(const float* sums, float scale, float least) {
    int any = 0;
#pragma GCC unroll 1
    for (int i = 0; i < kLine; ++i) any |= sums[i] * scale >= least;
    return any;
  }

  // A bit for each of a line of sums that, times its own scale, reaches `least`.
  static uint32_t reaching(const float* sums, const float* scales, float least) {
    uint32_t bits = 0;
    for (int i = 0; i < kLine; ++i) bits |= uint32_t(sums[i] * scales[i] >= least) << i;
    return bits;
  }
};

// A field of up to 25 bits lies within four bytes. For each width: the bytes of each of a group's fields, counted from
// the group's first byte for four fields and from byte width / 2 for the rest, and the shift that is left to do.
constexpr uint32_t kMostVectorWidth = 25;

struct alignas(64) Unpacking {
  uint8_t bytes[4 * kGroup];
  int32_t shifts[kGroup];
};

inline constexpr auto kUnpackings = [] {
  std::array<Unpacking, kMostVectorWidth + 1> table{};
  for (uint32_t width = 0; width <= kMostVectorWidth; ++width) {
    for (uint32_t i = 0; i < kGroup; ++i) {
      table[width].shifts[i] = i * width % 8;
      for (uint32_t j = 0; j < 4; ++j) table[width].bytes[4 * i + j] = i * width / 8 - (i < 4 ? 0 : width / 2) + j;
    }
  }
  return table;
}();

// A decoded group. The fence keeps it in memory, since loading a lane is cheaper than extracting it from a register.
struct alignas(32) Group {
  uint16_t documents[kGroup][2];  // the low half alone, so that a damaged run stays inside the sums
  float counts[kGroup];

  template <bool kCounted>
  void scatter(float weight, float* sums) {
    asm("" : "+m"(*this));
#pragma GCC unroll 8
    for (int i = 0; i < kGroup; ++i) sums[documents[i][0]] += kCounted ? weight * counts[i] : weight;
  }
};

#if defined(__x86_64__)

class Avx2Lanes {
 public:
  INSEARCH_AVX2 static void add(Run run, const uint8_t* fields, float weight, float* sums) {
    if (run.width() > kMostVectorWidth) return PortableLanes::add(run, fields, weight, sums);
    if (run.dense()) return add_dense(run, fields, weight, sums);
    run.count_bits() ? add_sparse<true>(run, fields, weight, sums) : add_sparse<false>(run, fields, weight, sums);
  }

  INSEARCH_AVX2 static bool any_reaches(const float* sums, float scale, float least) {
    const __m256 most = _mm256_max_ps(_mm256_load_ps(sums), _mm256_load_ps(sums + 8));
    return _mm256_movemask_ps(_mm256_cmp_ps(most * scale, _mm256_set1_ps(least), _CMP_GE_OQ));
  }

  INSEARCH_AVX2 static uint32_t reaching(const float* sums, const float* scales, float least) {
    uint32_t bits = 0;
    for (int i = 0; i < kLine; i += 8) {
      const __m256 scores = _mm256_load_ps(sums + i) * _mm256_loadu_ps(scales + i);
      bits |= _mm256_movemask_ps(_mm256_cmp_ps(scores, _mm256_set1_ps(least), _CMP_GE_OQ)) << i;
    }
    return bits;
  }

 private:
  struct Unpacker {
    INSEARCH_AVX2 Unpacker(uint32_t width, const uint8_t* fields)
        : next(fields),
          width(width),
          bytes(_mm256_load_si256(reinterpret_cast<const __m256i*>(kUnpackings[width].bytes))),
          shifts(_mm256_load_si256(reinterpret_cast<const __m256i*>(kUnpackings[width].shifts))),
          mask(_mm256_set1_epi32((1 << width) - 1)) {}

    INSEARCH_AVX2 __m256i operator()() {
      const __m256i raw = _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(next + width / 2),
                                              reinterpret_cast<const __m128i*>(next));
      next += width;
      return _mm256_srlv_epi32(_mm256_shuffle_epi8(raw, bytes), shifts) & mask;
    }

    const uint8_t* next;
    size_t width;
    __m256i bytes, shifts, mask;
  };

  INSEARCH_AVX2 static void add_dense(Run run, const uint8_t* fields, float weight, float* sums) {
    Unpacker unpack(run.width(), fields);
    const __m256 weights = _mm256_set1_ps(weight);
#pragma GCC unroll 4
    for (float* end = sums + run.fields(); sums < end; sums += kGroup) {
      _mm256_store_ps(sums, _mm256_fmadd_ps(weights, _mm256_cvtepi32_ps(unpack()), _mm256_load_ps(sums)));
    }
  }

  INSEARCH_AVX2 static __m256i running_sums(__m256i values) {
    values = _mm256_add_epi32(values, _mm256_slli_epi64(values, 32));
    values = _mm256_add_epi32(values, _mm256_shuffle_epi8(values, _mm256_setr_epi64x(-1, kSecond, -1, kSecond)));
    const __m256i last = _mm256_shuffle_epi32(values, 0xff);
    return _mm256_add_epi32(values, _mm256_permute2x128_si256(last, last, 0x08));
  }
  static constexpr int64_t kSecond = 0x0706050407060504;  // the bytes of a half's second lane, twice

  template <bool kCounted>
  INSEARCH_AVX2 static void add_sparse(Run run, const uint8_t* fields, float weight, float* sums) {
    Unpacker unpack(run.width(), fields);
    const __m256i one = _mm256_set1_epi32(1), last_lane = _mm256_set1_epi32(7);
    const __m256i count_bits = _mm256_set1_epi32(run.count_bits());
    const __m256i count_mask = _mm256_set1_epi32((1 << run.count_bits()) - 1);
    const __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    __m256i before = _mm256_set1_epi32(-1);
    Group group;
    for (int left = run.fields(); left > 0; left -= kGroup) {
      __m256i field = unpack();
      const __m256i valid = _mm256_cmpgt_epi32(_mm256_set1_epi32(left), lanes);
      field &= valid;
      const __m256i steps =
          running_sums(_mm256_add_epi32(kCounted ? _mm256_srlv_epi32(field, count_bits) : field, one));
      _mm256_store_si256(reinterpret_cast<__m256i*>(group.documents), _mm256_add_epi32(before, steps));
      before = _mm256_add_epi32(before, _mm256_permutevar8x32_epi32(steps, last_lane));
      _mm256_store_ps(group.counts, _mm256_cvtepi32_ps(_mm256_sub_epi32(field & count_mask, valid)));
      group.scatter<true>(weight, sums);
    }
  }
};

#elif defined(__aarch64__)

class NeonLanes {
 public:
  static void add(Run run, const uint8_t* fields, float weight, float* sums) {
    if (run.width() > kMostVectorWidth) return PortableLanes::add(run, fields, weight, sums);
    run.dense() ? add_dense(run, fields, weight, sums) : add_sparse(run, fields, weight, sums);
  }

  static bool any_reaches(const float* sums, float scale, float least) {
    const float32x4x4_t line = vld1q_f32_x4(sums);
    return vmaxvq_f32(vmaxq_f32(vmaxq_f32(line.val[0], line.val[1]), vmaxq_f32(line.val[2], line.val[3]))) * scale >=
           least;
  }

  static uint32_t reaching(const float* sums, const float* scales, float least) {
    uint32x4_t bits{}, lanes{1, 2, 4, 8};
    for (int i = 0; i < kLine; i += 4, lanes <<= 4) {
      bits |= vcgeq_f32(vld1q_f32(sums + i) * vld1q_f32(scales + i), vdupq_n_f32(least)) & lanes;
    }
    return vaddvq_u32(bits);
  }

 private:
  // Four fields of a group: its first half or its second.
  static uint32x4_t unpack(const uint8_t* group, uint32_t width, int half) {
    const Unpacking& how = kUnpackings[width];
    const uint8x16_t bytes = vqtbl1q_u8(vld1q_u8(group + half * (width / 2)), vld1q_u8(how.bytes + 16 * half));
    return vshlq_u32(vreinterpretq_u32_u8(bytes), -vld1q_s32(how.shifts + 4 * half)) & ((1u << width) - 1);
  }

  static void add_dense(Run run, const uint8_t* fields, float weight, float* sums) {
    for (float* end = sums + run.fields(); sums < end; fields += run.width()) {
      for (int half = 0; half < 2; ++half, sums += 4) {
        vst1q_f32(sums, vfmaq_n_f32(vld1q_f32(sums), vcvtq_f32_u32(unpack(fields, run.width(), half)), weight));
      }
    }
  }

  static void add_sparse(Run run, const uint8_t* fields, float weight, float* sums) {
    const uint32x4_t zero{};
    const int32x4_t lanes{0, 1, 2, 3};
    uint32x4_t before = vdupq_n_u32(~0u);
    Group group;
    for (int left = run.fields(); left > 0; left -= kGroup, fields += run.width()) {
      for (int half = 0; half < 2; ++half) {
        const uint32x4_t valid = vcgtq_s32(vdupq_n_s32(left - 4 * half), lanes);
        const uint32x4_t field = unpack(fields, run.width(), half) & valid;
        uint32x4_t steps = (field >> run.count_bits()) + 1;
        steps += vextq_u32(zero, steps, 3);
        steps += vextq_u32(zero, steps, 2) + before;
        before = vdupq_laneq_u32(steps, 3);
        memcpy(group.documents + 4 * half, &steps, sizeof(steps));
        vst1q_f32(group.counts + 4 * half, vcvtq_f32_u32((field & ((1u << run.count_bits()) - 1)) - valid));
      }
      group.scatter<true>(weight, sums);
    }
  }
};

#endif

}  // namespace insearch::inverted
