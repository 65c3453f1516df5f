// What the CPU does with one vector: its code, and its exact distance to another.
#pragma once

#include <algorithm>
#include <cstring>

#include "vocabulary/forest.h"

namespace insearch::vocabulary {

using Lanes = float __attribute__((vector_size(kSumLanes * sizeof(float))));

// Calls body(T()) with the type of the rows' values.
template <class Body>
void with_type(const Rows& rows, Body body) {
  rows.bytes ? body(uint8_t()) : body(float());
}

inline void prefetch(const void* memory, size_t bytes) {
  for (size_t at = 0; at < bytes; at += 64) __builtin_prefetch(static_cast<const char*>(memory) + at);
}

inline void prefetch(const Rows& rows, int64_t index) { prefetch(rows.slice(index, index).data, rows.row_bytes()); }

constexpr int kSquares = 8 * kSumLanes;

// Adds the squared differences of up to kSquares components to the partial sums.
template <class A, class B>
void add_squares(const A* a, const B* b, int count, Lanes& sums) {
  float squares[kSquares];
  for (int i = 0; i < count; ++i) squares[i] = (float(a[i]) - float(b[i])) * (float(a[i]) - float(b[i]));
  std::fill(squares + count, squares + kSquares, 0.f);
  for (int i = 0; i < kSquares; i += kSumLanes) {
    Lanes lanes;
    std::memcpy(&lanes, squares + i, sizeof lanes);
    sums += lanes;
  }
}

// Component i goes to partial sum i % kSumLanes, and the sums are added by halves, as on the GPU.
template <class A, class B>
float squared_distance(const A* a, const B* b, int dims) {
  Lanes sums = {};
  int first = 0;
  for (; first + kSquares <= dims; first += kSquares) add_squares(a + first, b + first, kSquares, sums);
  if (first < dims) add_squares(a + first, b + first, dims - first, sums);
  return ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
}

inline float squared_distance(const uint8_t* a, const uint8_t* b, int dims) {
  int sum = 0;
  for (int i = 0; i < dims; ++i) sum += int16_t(a[i] - b[i]) * int16_t(a[i] - b[i]);
  return float(sum);
}

inline int dot(const int8_t* a, const int8_t* b, int dims) {
  int sum = 0;
  for (int i = 0; i < dims; ++i) sum += a[i] * b[i];
  return sum;
}

// Cuts a code to the length kCodeNorm if it is longer, and returns its squared length.
inline int limit_length(int8_t* code, int code_dims) {
  const int squared_norm = dot(code, code, code_dims);
  if (squared_norm <= kCodeNorm * kCodeNorm) return squared_norm;
  for (int j = 0; j < code_dims; ++j) code[j] = shortened(code[j], squared_norm);
  return dot(code, code, code_dims);
}

// Writes the code of a row, and returns its squared length.
template <class Isa>
int encode(const Encoder encoder, const Rows rows, int64_t index, int8_t* code) {
  alignas(64) int16_t values[kMaxDims + 1];
  with_type(rows, [&](auto type) {
    const auto* row = rows.row<decltype(type)>(index);
    for (int i = 0; i < rows.dims; ++i) values[i] = fixed_point(row[i], encoder.mean[i], encoder.scale);
  });
  values[rows.dims] = 0;
  for (int first = 0; first < encoder.code_dims; first += 32) {
    alignas(64) int32_t projected[32];
    Isa::project(values, ceil_div(rows.dims, 2), encoder.projection + 2 * first, encoder.code_dims, projected);
    for (int j = 0; j < 32; ++j) code[first + j] = code_component(projected[j]);
  }
  return limit_length(code, encoder.code_dims);
}

}  // namespace insearch::vocabulary
