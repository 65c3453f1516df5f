// Checked views of the arrays that the vocabulary's bindings take.
#pragma once

#include <pybind11/stl.h>

#include <numeric>
#include <vector>

#include "bindings/bind.h"
#include "vocabulary/forest.h"

namespace insearch::vocabulary {

inline Rows rows_of(const py::array& array) {
  const bool bytes = py::isinstance<Array<uint8_t>>(array);
  require(bytes || py::isinstance<Array<float>>(array), "vectors must be C-contiguous uint8 or float32");
  require(array.ndim() == 2 && array.shape(1) >= 1 && array.shape(1) <= kMaxDims, "vectors have the wrong shape");
  return {array.data(), bytes, array.shape(0), int(array.shape(1))};
}

inline Encoder encoder_of(const Rows& centroids, const Array<float>& mean, const Array<int16_t>& projection,
                          float scale) {
  require(centroids.count >= 1 && centroids.count <= INT32_MAX, "the number of centroids is out of range");
  require(mean.size() == centroids.dims && projection.ndim() == 3 &&
              projection.shape(0) == ceil_div(centroids.dims, 2) && projection.shape(1) >= 32 &&
              projection.shape(1) <= kMaxCodeDims && projection.shape(1) % 32 == 0 && projection.shape(2) == 2,
          "the projection doesn't fit the centroids");
  return {mean.data(), projection.data(), scale, int(projection.shape(1))};
}

// Where each level starts among the nodes of all, padding included, and where the last ends.
inline std::vector<int64_t> level_starts(const std::vector<int>& fanouts) {
  require(!fanouts.empty() && fanouts.size() <= kMaxLevels, "a forest has one to three levels");
  std::vector<int64_t> starts{0};
  int64_t nodes = 1;
  for (int fanout : fanouts) {
    const bool whole_tiles = fanout >= kTile && fanout <= kMaxFanout && (fanout & (fanout - 1)) == 0;
    require(starts.size() == 1 ? fanout >= 1 && fanout <= 1 << 16 : whole_tiles, "a fanout is out of range");
    nodes *= fanout;
    starts.push_back(starts.back() + ceil_div(nodes, kTile) * kTile);
  }
  require(starts.back() <= INT32_MAX, "the forest is too large");
  return starts;
}

inline void require_forest_sizes(const std::vector<int>& fanouts, const Encoder& encoder, const py::array& codes,
                                 const py::array& biases, const py::array& words) {
  const int64_t nodes = level_starts(fanouts).back();
  require(codes.size() == nodes * encoder.code_dims && biases.size() == nodes &&
              words.size() == std::accumulate(fanouts.begin(), fanouts.end(), int64_t(1), std::multiplies()),
          "the forest's arrays don't fit its fanouts");
}

}  // namespace insearch::vocabulary
