// The inner loops of scoring, for each instruction set.
//
// Each adds weight * count to a document's sum with the same rounding whatever the kind of run, so that equal
// documents get equal scores.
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

constexpr int kLine = 16;  // sums in a cache line

class PortableLanes {
 public:
  explicit PortableLanes(float* sums) : sums_(sums) {}

  void add(Run run, const uint8_t* fields, float weight) {
    for_each_posting(run, fields, [=, sums = sums_](uint32_t at, float count) { sums[at] += weight * count; });
  }

  // Completes what `add` has put off.
  void flush() {}

  // Says whether any of a line of sums, times `scale`, reaches `least`, and clears the line if none does.
  static bool clear_unless_reaching(float* sums, float scale, float least) {
    int any = 0;
#pragma GCC unroll 1
    for (int i = 0; i < kLine; ++i) any |= sums[i] * scale >= least;
    if (!any) std::fill_n(sums, kLine, 0.f);
    return any;
  }

  // A bit for each of a line of sums that, times its own scale, reaches `least`.
  static uint32_t reaching(const float* sums, const float* scales, float least) {
    uint32_t bits = 0;
    for (int i = 0; i < kLine; ++i) bits |= uint32_t(sums[i] * scales[i] >= least) << i;
    return bits;
  }

 private:
  float* sums_;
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

// Decoded postings.
struct alignas(32) Group {
  uint16_t documents[kGroup][2];  // only the low half is read, so a damaged run stays inside the sums
  float counts[kGroup];
  float weight;

  void add_to(float* sums) const {
    const float factor = weight;
#pragma GCC unroll 8
    for (int i = 0; i < kGroup; ++i) sums[documents[i][0]] += factor * counts[i];
  }
};

// Adds runs with an instruction set's Decoder. A group waits in a ring while the next ones are decoded: its addresses
// are then known early, and the cache misses on the sums overlap with the decoding.
template <class Decoder>
class VectorLanes {
 public:
  explicit VectorLanes(float* sums) : sums_(sums) {}

  void add(Run run, const uint8_t* fields, float weight) {
    if (run.dense() || run.width() > kMostVectorWidth) {
      flush();
      if (run.width() > kMostVectorWidth) return PortableLanes(sums_).add(run, fields, weight);
      Decoder decoder(run, fields);
#pragma GCC unroll 4
      for (float *at = sums_, *end = at + run.fields(); at < end; at += kGroup) decoder.add_dense(weight, at);
      return;
    }
    Decoder decoder(run, fields);
    float* sums = sums_;
    size_t turn = turn_;
    for (int left = run.fields(); left > 0; left -= kGroup) {
      Group& group = ring_[turn++ % kRing];
      group.add_to(sums);
      decoder.read_sparse(left, group);
      group.weight = weight;
    }
    turn_ = turn;
  }

  void flush() {
    if (turn_ == 0) return;
    for (size_t i = 0; i < kRing; ++i) {
      Group& group = ring_[(turn_ + i) % kRing];
      group.add_to(sums_);
      group.weight = 0;
    }
    turn_ = 0;
  }

  static constexpr auto clear_unless_reaching = Decoder::clear_unless_reaching;
  static constexpr auto reaching = Decoder::reaching;

 private:
  static constexpr size_t kRing = 4;
  Group ring_[kRing] = {};
  size_t turn_ = 0;
  float* sums_;
};

#if defined(__x86_64__)

class Avx2Decoder {
 public:
  INSEARCH_AVX2 Avx2Decoder(Run run, const uint8_t* fields)
      : next_(fields),
        width_(run.width()),
        bytes_(_mm256_load_si256(reinterpret_cast<const __m256i*>(kUnpackings[width_].bytes))),
        shifts_(_mm256_load_si256(reinterpret_cast<const __m256i*>(kUnpackings[width_].shifts))),
        mask_(_mm256_set1_epi32((1 << width_) - 1)),
        count_bits_(_mm256_set1_epi32(run.count_bits())),
        count_mask_(_mm256_set1_epi32((1 << run.count_bits()) - 1)),
        before_(_mm256_set1_epi32(-1)) {}

  INSEARCH_AVX2 void add_dense(float weight, float* sums) {
    _mm256_store_ps(sums, _mm256_fmadd_ps(_mm256_set1_ps(weight), _mm256_cvtepi32_ps(unpack()), _mm256_load_ps(sums)));
  }

  // Lanes past the `left` fields of the run get the count 0.
  INSEARCH_AVX2 void read_sparse(int left, Group& group) {
    const __m256i valid = _mm256_cmpgt_epi32(_mm256_set1_epi32(left), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    const __m256i fields = unpack() & valid;
    const __m256i steps = running_sums(_mm256_sub_epi32(_mm256_srlv_epi32(fields, count_bits_), _mm256_set1_epi32(-1)));
    _mm256_store_si256(reinterpret_cast<__m256i*>(group.documents), _mm256_add_epi32(before_, steps));
    _mm256_store_ps(group.counts, _mm256_cvtepi32_ps(_mm256_sub_epi32(fields & count_mask_, valid)));
    before_ = _mm256_add_epi32(before_, _mm256_permutevar8x32_epi32(steps, _mm256_set1_epi32(7)));
  }

  INSEARCH_AVX2 static bool clear_unless_reaching(float* sums, float scale, float least) {
    const __m256 low = _mm256_load_ps(sums), high = _mm256_load_ps(sums + 8);
    const int any =
        _mm256_movemask_ps(_mm256_cmp_ps(_mm256_max_ps(low, high) * scale, _mm256_set1_ps(least), _CMP_GE_OQ)) != 0;
    static constexpr float kKeep[] = {0, 1};
    _mm256_store_ps(sums, low * kKeep[any]);
    _mm256_store_ps(sums + 8, high * kKeep[any]);
    return any;
  }

  INSEARCH_AVX2 static uint32_t reaching(const float* sums, const float* scales, float least) {
    uint32_t bits = 0;
    for (int i = 0; i < kLine; i += 8) {
      const __m256 scores = _mm256_load_ps(sums + i) * _mm256_load_ps(scales + i);
      bits |= _mm256_movemask_ps(_mm256_cmp_ps(scores, _mm256_set1_ps(least), _CMP_GE_OQ)) << i;
    }
    return bits;
  }

 private:
  INSEARCH_AVX2 __m256i unpack() {
    const __m256i raw = _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(next_ + width_ / 2),
                                            reinterpret_cast<const __m128i*>(next_));
    next_ += width_;
    return _mm256_srlv_epi32(_mm256_shuffle_epi8(raw, bytes_), shifts_) & mask_;
  }

  INSEARCH_AVX2 static __m256i running_sums(__m256i values) {
    constexpr int64_t kSecond = 0x0706050407060504;  // the bytes of a half's second lane, twice
    values = _mm256_add_epi32(values, _mm256_slli_epi64(values, 32));
    values = _mm256_add_epi32(values, _mm256_shuffle_epi8(values, _mm256_setr_epi64x(-1, kSecond, -1, kSecond)));
    const __m256i last = _mm256_shuffle_epi32(values, 0xff);
    return _mm256_add_epi32(values, _mm256_permute2x128_si256(last, last, 0x08));
  }

  const uint8_t* next_;
  size_t width_;
  __m256i bytes_, shifts_, mask_, count_bits_, count_mask_, before_;
};

#elif defined(__aarch64__)

class NeonDecoder {
 public:
  NeonDecoder(Run run, const uint8_t* fields) : next_(fields), width_(run.width()), count_bits_(run.count_bits()) {}

  void add_dense(float weight, float* sums) {
    for (int half = 0; half < 2; ++half, sums += 4) {
      vst1q_f32(sums, vfmaq_n_f32(vld1q_f32(sums), vcvtq_f32_u32(unpack(half)), weight));
    }
    next_ += width_;
  }

  void read_sparse(int left, Group& group) {
    for (int half = 0; half < 2; ++half) {
      const uint32x4_t valid = vcgtq_s32(vdupq_n_s32(left - 4 * half), int32x4_t{0, 1, 2, 3});
      const uint32x4_t fields = unpack(half) & valid;
      uint32x4_t steps = (fields >> count_bits_) + 1;
      steps += vextq_u32(uint32x4_t{}, steps, 3);
      steps += vextq_u32(uint32x4_t{}, steps, 2) + before_;
      before_ = vdupq_laneq_u32(steps, 3);
      vst1q_u16(group.documents[4 * half], vreinterpretq_u16_u32(steps));
      vst1q_f32(group.counts + 4 * half, vcvtq_f32_u32((fields & ((1u << count_bits_) - 1)) - valid));
    }
    next_ += width_;
  }

  static bool clear_unless_reaching(float* sums, float scale, float least) {
    const float32x4x4_t line = vld1q_f32_x4(sums);
    const auto [a, b, c, d] = line.val;
    const bool any = vmaxvq_f32(vmaxq_f32(vmaxq_f32(a, b), vmaxq_f32(c, d))) * scale >= least;
    for (int i = 0; i < 4; ++i) vst1q_f32(sums + 4 * i, line.val[i] * float(any));
    return any;
  }

  static uint32_t reaching(const float* sums, const float* scales, float least) {
    uint32x4_t bits{}, lanes{1, 2, 4, 8};
    for (int i = 0; i < kLine; i += 4, lanes <<= 4) {
      bits |= vcgeq_f32(vld1q_f32(sums + i) * vld1q_f32(scales + i), vdupq_n_f32(least)) & lanes;
    }
    return vaddvq_u32(bits);
  }

 private:
  uint32x4_t unpack(int half) const {
    const Unpacking& how = kUnpackings[width_];
    const uint8x16_t bytes = vqtbl1q_u8(vld1q_u8(next_ + half * (width_ / 2)), vld1q_u8(how.bytes + 16 * half));
    return vshlq_u32(vreinterpretq_u32_u8(bytes), -vld1q_s32(how.shifts + 4 * half)) & ((1u << width_) - 1);
  }

  const uint8_t* next_;
  uint32_t width_, count_bits_;
  uint32x4_t before_ = vdupq_n_u32(~0u);
};

#endif

}  // namespace insearch::inverted
