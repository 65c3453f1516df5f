// Dot products of a few queries with every row of a matrix of int8 codes.
//
// A row is `dimensions` codes, and stands for those times its own scale. Queries are rounded to 16 bits, so that the
// sums are exact integers, the same on every instruction set, and compile to one multiply-add for each 16 to 32 codes.
// A row is read from memory once for all the queries.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace insearch {

class GpuCopy;

constexpr int kMostDenseDimensions = 1 << 16;

struct DenseRows {
  const int8_t* codes;
  const float* scales;
  int64_t count;
  int dimensions;
};

struct DenseSegment {
  DenseRows rows;                       // the host's, which must outlive it
  std::shared_ptr<const GpuCopy> copy;  // once a table has found room for it
};

struct DenseQueries {
  DenseQueries(const float* values, int count, int dimensions);

  std::vector<int16_t> codes;
  std::vector<float> scales;
};

// The rows of several segments, one below the other. The CPU and the GPU each implement this.
struct DenseTable {
  explicit DenseTable(const std::vector<DenseSegment*>& segments);
  // `products` is (rows, queries).
  void scan(const DenseQueries& queries, float* products) const;

  std::vector<DenseSegment> parts;
};

// On the CPU, for one query: the products of rows [begins[i], ends[i]), which go to `products` from places[i] on.
void scan_runs(const DenseRows& rows, const DenseQueries& query, const int64_t* begins, const int64_t* ends,
               const int64_t* places, int64_t count, float* products);

}  // namespace insearch
