// Products of rows of activations with packed weights, in floats or in bytes.
//
// This file, transformer.h and convolution.h are compiled once for each instruction set, by a file that first defines
// KERNEL as its target, and the types and functions of lanes256.h.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <type_traits>

#include "networks/networks.h"

namespace insearch::networks {
namespace {

using Words = uint32_t __attribute__((vector_size(sizeof(Floats))));

template <class Vector = Floats>
KERNEL inline Vector load(const void* at) {
  Vector vector;
  std::memcpy(&vector, at, sizeof vector);
  return vector;
}

// Unlike memcpy, this tells the compiler that only floats change.
KERNEL inline void store(float* at, Floats vector) {
  typedef float Unaligned __attribute__((vector_size(sizeof(Floats)), aligned(4)));
  *reinterpret_cast<Unaligned*>(at) = vector;
}

KERNEL inline Floats plus(Floats a, Floats b) { return a + b; }
KERNEL inline Floats dot(Floats sums, Floats values, Floats weights) { return sums + values * weights; }

// Combines all the lanes of a vector.
template <Floats (*combine)(Floats, Floats)>
KERNEL inline float across(Floats vector) {
  Words lanes;
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane;
#pragma GCC unroll 4
  for (int half = kLanes / 2; half > 0; half /= 2) vector = combine(vector, permuted(vector, Ints(lanes ^ half)));
  return vector[0];
}

// Memory that starts a cache line, and is kept for the next call since fresh pages cost as much as a small layer.
template <class T>
class Scratch {
 public:
  T* hold(int64_t count) {
    const size_t lines = count * sizeof(T) / sizeof(Line) + 2;  // a vector may be read or written past the end
    if (lines > size_) lines_.reset(new Line[lines]()), size_ = lines;
    return reinterpret_cast<T*>(lines_.get());
  }

 private:
  struct alignas(64) Line {
    char bytes[64];
  };
  std::unique_ptr<Line[]> lines_;
  size_t size_ = 0;
};

// `count` rows of `groups` words, each a float or four bytes.
template <class Word>
struct Rows {
  const void* words;
  int count, groups;
};

// One tile stays in registers. Meanwhile `ahead`, a strip of the weights that come next, is fetched into the cache.
template <int kRows, int kVectors, class Word, class Finish>
KERNEL inline void multiply_tile(Rows<Word> rows, int first, const Word* weights, const Word* ahead, int column,
                                 const Finish& finish) {
  using Vector = decltype(all(Word()));
  const int64_t groups = rows.groups;
  const char* row[kRows];
  for (int r = 0; r < kRows; ++r)
    row[r] = static_cast<const char*>(rows.words) + 4 * groups * std::min(first + r, rows.count - 1);
  Vector sums[kRows][kVectors] = {};
  int64_t group = 0;
  do {
    Vector own[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v)
      own[v] = load<Vector>(weights + (v * kLanes / kStrip * groups + group) * kStrip + v * kLanes % kStrip);
    if (std::is_integral_v<Word>) __builtin_prefetch(ahead + group * kStrip, 0, 2);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const Vector values = all(load<Word>(row[r] + 4 * group));
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] = dot(sums[r][v], values, own[v]);
    }
  } while (++group < groups);
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    if (first + r >= rows.count) break;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) finish(first + r, column + v * kLanes, sums[r][v]);
  }
}

// Calls finish(row, column, sums) for each vector of the product, from `column` on. The widest tiles go first.
template <int kVectors = kWidest, class Word, class Finish>
KERNEL __attribute__((flatten, noinline)) void multiply(Rows<Word> rows, const void* packed, int columns,
                                                        const Finish finish, int column = 0) {
  constexpr int kRows = kVectors < kWidest ? 8 : std::is_integral_v<Word> ? kByteRows : 6;
  constexpr int kColumns = kVectors * kLanes;
  for (; column + kColumns <= columns; column += kColumns) {
    const Word* weights = static_cast<const Word*>(packed) + int64_t(column) * rows.groups;
    for (int first = 0; first < rows.count; first += kRows) {
      const int next = kColumns + first / kRows * kStrip % kColumns;
      multiply_tile<kRows, kVectors>(rows, first, weights, weights + int64_t(next) * rows.groups, column, finish);
    }
  }
  if constexpr (kColumns > kStrip) {
    if (column < columns) multiply<kVectors / 2>(rows, packed, columns, finish, column);
  }
}

// A byte b of a quantised row stands for step * (b - zero). Zero itself is exact, since GELU and ReLU give so many.
struct Range {
  float zero, step;
};

// `count` is a multiple of kLanes.
KERNEL inline Range quantise(const float* values, int count, uint8_t* bytes) {
  Floats low = {}, high = {};
  for (int at = 0; at < count; at += kLanes) {
    low = lesser(low, load(values + at));
    high = greater(high, load(values + at));
  }
  const float least = across<lesser>(low), step = std::max(across<greater>(high) - least, 1e-20f) * (1.f / 254);
  const float scale = 1 / step, zero = std::ceil(-least * scale);
  for (int at = 0; at < count; at += kLanes) store_bytes(bytes + at, rounded(load(values + at) * scale + zero));
  return {zero, step};
}

// Rows of bytes, each with its own range.
struct Quantised {
  Rows<int32_t> rows;
  Range* ranges;
};

// The result lasts until this thread's next call.
KERNEL inline Quantised quantise_rows(const float* values, int count, int width) {
  thread_local Scratch<uint8_t> own_bytes;
  thread_local Scratch<Range> own_ranges;
  uint8_t* bytes = own_bytes.hold(int64_t(count) * width);
  Range* ranges = own_ranges.hold(count);
  for (int64_t row = 0; row < count; ++row) ranges[row] = quantise(values + row * width, width, bytes + row * width);
  return {{bytes, count, width / 4}, ranges};
}

// Each calls finish(row, column, values) for every vector of the layer's result.
template <class Finish>
KERNEL void apply(const Linear layer, Quantised input, Finish finish) {
  multiply(input.rows, layer.weights, layer.outputs, [=](int row, int column, Ints sums) KERNEL {
    const Range range = input.ranges[row];
    const Floats whole = as_floats(sums) - load(layer.sums + column) * range.zero;
    finish(row, column, whole * range.step * load(layer.steps + column) + load(layer.bias + column));
  });
}

template <class Finish>
KERNEL void apply(const Linear layer, Rows<float> input, Finish finish) {
  multiply(input, layer.weights, layer.outputs,
           [=](int row, int column, Floats sums) KERNEL { finish(row, column, sums + load(layer.bias + column)); });
}

}  // namespace
}  // namespace insearch::networks
