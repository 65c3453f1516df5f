// One head of attention, with both of its products in bytes.
//
// Keys and values are centred on their means first, as in SageAttention (Zhang et al., 2024). That changes nothing
// but the rounding: softmax ignores what all keys share, and the shares add up to 1. It also makes a share that is too
// small for a byte count for the mean value, and not for nothing.
#pragma once

#include "networks/multiply.h"

namespace insearch::networks {
namespace {

constexpr int kHeadVectors = kHead / kLanes;
constexpr float kLargest = 64;  // of a key or a value in int8, so that no pair adds up to more than 128
constexpr int kQueries = 24;    // whose scores are held at once

// 2 to the power of x, for x up to 127, within 0.2%.
KERNEL inline Floats power_of_two(Floats x) {
  x = greater(x, all(-60.f));
  const Ints whole = rounded(x);
  const Floats part = x - as_floats(whole);
  return Floats(Words((0.238429f * part + 0.703448f) * part + 1.000443f) + (Words(whole) << 23));
}

class Head {
 public:
  // `keys` and `values` are (count, kHead). A thread may have one Head at a time.
  KERNEL Head(const float* keys, const float* values, int count)
      : count_(count), padded_((count + kStrip - 1) / kStrip * kStrip) {
    thread_local Scratch<int32_t> words;
    thread_local Scratch<float> floats;
    keys_ = words.hold(padded_ * (2 * kHead + kQueries) / 4);
    values_ = keys_ + padded_ * kHead / 4;
    shares_ = reinterpret_cast<uint8_t*>(values_ + padded_ * kHead / 4);
    key_steps_ = floats.hold(padded_ * (2 + kQueries));
    key_shifts_ = key_steps_ + padded_;
    scores_ = key_shifts_ + padded_;
    pack_keys(keys);
    pack_values(values);
  }

  // For up to kQueries queries, which already have the factor 1 / sqrt(kHead). Rows of `out` lie `stride` apart.
  KERNEL void attend(const float* queries, int count, float* out, int64_t stride) const {
    alignas(64) uint8_t bytes[kQueries][kHead];
    float steps[kQueries], totals[kQueries];
    for (int row = 0; row < count; ++row) steps[row] = quantise_evenly(queries + row * kHead, 127, bytes[row]);
    multiply(Rows<int32_t>{bytes, count, kHead / 4}, keys_, padded_,
             [scores = scores_, steps = key_steps_, shifts = key_shifts_, size = int64_t(padded_)](int row, int column,
                                                                                                   Ints sums) KERNEL {
               store(scores + row * size + column, as_floats(sums) * load(steps + column) + load(shifts + column));
             });
    for (int row = 0; row < count; ++row) totals[row] = 1 / softmax(row, steps[row]);
    multiply(Rows<int32_t>{shares_, count, padded_ / 4}, values_, kHead, [&](int row, int column, Ints sums) KERNEL {
      const int v = column / kLanes;
      store(out + row * stride + column, as_floats(sums) * value_steps_[v] * totals[row] + value_means_[v]);
    });
  }

 private:
  // Returns the step. Zero is the byte 128.
  KERNEL static float quantise_evenly(const float* values, float largest, uint8_t* bytes) {
    Floats most = all(1e-20f);
    for (int at = 0; at < kHead; at += kLanes) most = greater(most, greater(load(values + at), -load(values + at)));
    const float step = across<greater>(most) * (1 / largest), scale = 1 / step;
    for (int at = 0; at < kHead; at += kLanes) store_bytes(bytes + at, rounded(load(values + at) * scale + 128));
    return step;
  }

  KERNEL void average(const float* rows, Floats (&means)[kHeadVectors]) const {
    Floats sums[kHeadVectors] = {};
    for (int token = 0; token < count_; ++token) {
      for (int v = 0; v < kHeadVectors; ++v) sums[v] += load(rows + token * kHead + v * kLanes);
    }
    for (int v = 0; v < kHeadVectors; ++v) means[v] = sums[v] / float(count_);
  }

  // Each key is a column with its own step. Those of the padding score far below all others.
  KERNEL void pack_keys(const float* keys) {
    Floats means[kHeadVectors];
    average(keys, means);
    for (int token = 0; token < count_; ++token) {
      alignas(64) float centred[kHead];
      alignas(64) uint8_t bytes[kHead];
      for (int at = 0; at < kHead; at += kLanes)
        store(centred + at, load(keys + token * kHead + at) - means[at / kLanes]);
      key_steps_[token] = quantise_evenly(centred, kLargest, bytes);
      int32_t* column = keys_ + token / kStrip * kStrip * (kHead / 4) + token % kStrip;
#pragma GCC unroll 16
      for (int group = 0; group < kHead / 4; ++group)
        column[group * kStrip] = load<uint32_t>(bytes + 4 * group) ^ 0x80808080;
    }
    for (int token = 0; token < padded_; token += kLanes) {  // what the queries' zero of 128 adds
      const int32_t* column = keys_ + token / kStrip * kStrip * (kHead / 4) + token % kStrip;
      Ints sums = {};
      for (int group = 0; group < kHead / 4; ++group)
        sums = dot(sums, all(0x01010101), load<Ints>(column + group * kStrip));
      store(key_shifts_ + token, as_floats(sums) * load(key_steps_ + token) * -128.f);
    }
    std::fill(key_steps_ + count_, key_steps_ + padded_, 0.f);
    std::fill(key_shifts_ + count_, key_shifts_ + padded_, -1e30f);
  }

  // Each dimension of the values is a column with its own step.
  KERNEL void pack_values(const float* values) {
    average(values, value_means_);
    for (int v = 0; v < kHeadVectors; ++v) {
      const auto centred = [&, mean = value_means_[v]](int token) KERNEL {
        return token < count_ ? load(values + token * kHead + v * kLanes) - mean : Floats{};
      };
      Floats most = all(1e-20f);
      for (int token = 0; token < count_; ++token) most = greater(most, greater(centred(token), -centred(token)));
      value_steps_[v] = most / kLargest;
      const Floats scale = kLargest / most;
      int32_t* column = values_ + v * kLanes / kStrip * kStrip * (padded_ / 4) + v * kLanes % kStrip;
      for (int group = 0; group < padded_ / 4; ++group) {
        Words word = {};
        for (int k = 0; k < 4; ++k) word |= (Words(rounded(centred(4 * group + k) * scale)) & 255) << 8 * k;
        std::memcpy(column + group * kStrip, &word, sizeof word);
      }
    }
  }

  // Turns a query's scores into shares, of which the greatest is about 255. Returns their sum before rounding.
  KERNEL float softmax(int row, float step) const {
    const int size = padded_;
    const float* scores = scores_ + row * size;
    uint8_t* shares = shares_ + row * size;
    Floats most = load(scores), total = {};
    for (int at = kLanes; at < size; at += kLanes) most = greater(most, load(scores + at));
    const float best = across<greater>(most), scale = step * 1.442695f;  // log2(e)
    for (int at = 0; at < size; at += kLanes) {
      const Floats share = power_of_two((load(scores + at) - best) * scale + 7.99f);
      store_bytes(shares + at, rounded(share));
      total += share;
    }
    return across<plus>(total);
  }

  const int count_, padded_;
  int32_t *keys_, *values_;
  uint8_t* shares_;
  float *key_steps_, *key_shifts_, *scores_;
  Floats value_steps_[kHeadVectors], value_means_[kHeadVectors];
};

}  // namespace
}  // namespace insearch::networks
