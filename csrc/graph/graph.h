// The kNN graph of the 2018 paper (equations 7 and 8): W_ij is the cosine of vectors i and j, if it is positive and
// either is among the other's k nearest. Of equally near vectors, those that come first count as nearer.
//
// Propagation finds its limit by conjugate gradients, to within 1e-7 of the length of the scores. A node without edges
// keeps its score. Building takes about 5 kB a vector at 384 dimensions and k = 50, the finished graph 1 kB, and a GPU
// up to 1 GB more. Thousands of vectors whose cosines all lie within 0.001 take the CPU six times as long.
#pragma once

#include <memory>
#include <vector>

#include "common/rank_key.h"

namespace insearch::graph {

// Vectors of length 1 or 0, filled up with zeros to `stride` values.
struct Units {
  static constexpr int kLanes = 16;  // divides the stride
  int64_t size, stride;
  float* values;

  static int64_t stride_for(int64_t dimensions) { return ceil_div(dimensions, kLanes) * kLanes; }
  INSEARCH_HD float* row(int64_t i) const { return values + i * stride; }
};

constexpr const char* kNotFinite = "vectors holds NaN or infinity";

// What to multiply a vector by before its squares are summed again, if their sum has left the range of doubles.
INSEARCH_HD double rescaling(double squares) { return squares < 0x1p-900 ? 0x1p600 : squares > 0x1p900 ? 0x1p-600 : 1; }

template <class T>
void normalise(const T* vectors, int64_t dimensions, const Units& units);

// Sorts keys, the largest first. All but zeros are distinct.
void sort_keys(RankKey* keys, size_t size);

// Writes each vector's k neighbours, nearest first, and 0 for those that it lacks. A pair's cosine has the same bits
// from both sides. The CPU and the GPU each implement this.
void find_neighbours(const Units& units, int64_t k, RankKey* neighbours);

// W as a CSR matrix with unsorted rows.
struct Edges {
  std::vector<int64_t> starts;
  std::vector<int32_t> columns;
  std::vector<float> weights;

  Edges(const RankKey* neighbours, int64_t nodes, int64_t k);
  int64_t nodes() const { return starts.size() - 1; }
};

// Multiplies vectors by W. The CPU and the GPU each implement this.
class Multiplier {
 public:
  virtual ~Multiplier() = default;
  virtual void multiply(const double* in, double* out) const = 0;
};

std::unique_ptr<Multiplier> make_multiplier(const Edges& edges);

}  // namespace insearch::graph
