// Dot products of a few queries with every row of a matrix of int8 codes.
//
// A row is `dimensions` codes, and stands for those times its own scale. Queries are rounded to 16 bits, so that the
// sums are exact integers, the same on every instruction set, and compile to one multiply-add for each 16 to 32 codes.
// A row is read from memory once for all the queries.
#pragma once

#include <cstdint>

namespace insearch {

constexpr int kMostDenseDimensions = 1 << 16;

struct DenseRows {
  const int8_t* codes;
  const float* scales;
  int64_t count;
  int dimensions;
};

// `queries` is (query_count, dimensions) and finite; `products` is (rows.count, query_count).
void dense_scan(const DenseRows& rows, const float* queries, int query_count, float* products);

}  // namespace insearch
