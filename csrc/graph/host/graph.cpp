#include "graph/graph.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/parallel.h"
#include "common/require.h"
#include "common/simd.h"

namespace insearch::graph {
namespace {

template <class T>
double sum_of_squares(const T* values, int64_t size, double scale) {
  double lanes[Units::kLanes] = {};
  int64_t i = 0;
  for (; i + Units::kLanes <= size; i += Units::kLanes) {
#pragma GCC unroll 1
    for (int j = 0; j < Units::kLanes; ++j) lanes[j] += (values[i + j] * scale) * (values[i + j] * scale);
  }
  for (; i < size; ++i) lanes[0] += (values[i] * scale) * (values[i] * scale);
  return std::accumulate(lanes, std::end(lanes), 0.);
}

template <class T>
void normalise_row(const T* vector, int64_t dimensions, float* unit) {
  double squares = sum_of_squares(vector, dimensions, 1);
  const double scale = rescaling(squares);
  if (scale != 1) squares = sum_of_squares(vector, dimensions, scale);
  require(std::isfinite(squares), kNotFinite);
  const double inverse = squares > 0 ? 1 / std::sqrt(squares) : 0;
  for (int64_t i = 0; i < dimensions; ++i) unit[i] = float(vector[i] * scale * inverse);
}

}  // namespace

template <class T>
void normalise(const T* vectors, int64_t dimensions, const Units& units) {
  parallel_for(units.size, 128, [&](int64_t begin, int64_t end) {
    vectorised([&] {
      for (int64_t i = begin; i < end; ++i) {
        normalise_row(vectors + i * dimensions, dimensions, units.row(i));
        std::fill(units.row(i) + dimensions, units.row(i + 1), 0.f);
      }
    });
  });
}

template void normalise(const float*, int64_t, const Units&);
template void normalise(const double*, int64_t, const Units&);

// A few keys are placed by counting the larger ones, which has no branch to mispredict.
void sort_keys(RankKey* keys, size_t size) {
  constexpr size_t kFew = 128;
  if (size > kFew) return std::sort(keys, keys + size, std::greater<>());
  int64_t given[kFew];
  const size_t padded = ceil_div(size, 8) * 8;
  std::fill(std::copy_n(keys, size, given), given + padded, 0);
  std::fill_n(keys, size, 0);
  vectorised([&] {
    for (size_t i = 0; i < size; ++i) {
      int64_t larger = 0;
      for (size_t j = 0; j < padded; ++j) larger += given[j] > given[i];
      keys[larger] = given[i];
    }
  });
}

// A node's row is its own neighbours, and the nodes that chose it but are farther than its farthest neighbour.
Edges::Edges(const RankKey* neighbours, int64_t nodes, int64_t k) : starts(nodes + 1) {
  std::vector<RankKey> farthest(nodes);  // 0 for a node that has chosen all that it has a positive cosine with
  std::vector<int64_t> sizes(nodes);
  for (int64_t node = 0; k && node < nodes; ++node) farthest[node] = neighbours[(node + 1) * k - 1];
  const auto for_each_choice = [&](auto visit) {
    for (int64_t node = 0; node < nodes; ++node) {
      for (const RankKey* key = neighbours + node * k; key < neighbours + (node + 1) * k; ++key) {
        if (*key) visit(node, item_of(*key), score_of(*key), rank_key(score_of(*key), node) < farthest[item_of(*key)]);
      }
    }
  };
  for_each_choice([&](int64_t node, int32_t other, float, bool one_way) { ++sizes[node], sizes[other] += one_way; });
  std::partial_sum(sizes.begin(), sizes.end(), starts.begin() + 1);
  std::vector<int64_t> next = starts;
  const int64_t spare = starts.back();  // takes the writes for mutual choices, which saves a branch
  columns.resize(spare + 1), weights.resize(spare + 1);
  for_each_choice([&](int64_t node, int32_t other, float weight, bool one_way) {
    const int64_t own = next[node]++, reverse = spare + one_way * (next[other] - spare);
    next[other] += one_way;
    columns[own] = other, columns[reverse] = node;
    weights[own] = weights[reverse] = weight;
  });
  columns.pop_back(), weights.pop_back();
}

}  // namespace insearch::graph
