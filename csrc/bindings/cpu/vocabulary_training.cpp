#include <algorithm>

#include "bindings/vocabulary.h"
#include "vocabulary/training.h"

namespace insearch::vocabulary {
namespace {

void grow(const py::array& centroids, const Array<float>& mean, const Array<int16_t>& projection, float scale,
          const std::vector<int>& fanouts, int trees, uint64_t seed, Array<int8_t> codes, Array<uint16_t> biases,
          Array<int32_t> words) {
  const Rows rows = rows_of(centroids);
  const Encoder encoder = encoder_of(rows, mean, projection, scale);
  require_forest_sizes(fanouts, encoder, codes, biases, words);
  require(trees >= 1 && fanouts[0] % trees == 0 && words.size() / trees >= rows.count,
          "the trees don't hold the words");
  const auto outputs = std::tuple(codes.mutable_data(), biases.mutable_data(), words.mutable_data());
  py::gil_scoped_release released;
  std::apply([&](auto... arrays) { grow_forest(rows, encoder, fanouts, trees, seed, arrays...); }, outputs);
}

Totals totals_of(const Rows& centroids, Array<float>& residuals, Array<int64_t>& counts) {
  require(residuals.size() == centroids.count * centroids.dims && counts.size() == centroids.count,
          "the totals don't fit the centroids");
  return {residuals.mutable_data(), counts.mutable_data()};
}

int64_t gather_chunk(const py::array& centroids, const py::array& descriptors, const Array<int32_t>& found,
                     Array<int32_t> words, Array<float> distances, Array<float> residuals, Array<int64_t> counts) {
  const Rows means = rows_of(centroids), rows = rows_of(descriptors);
  require(rows.dims == means.dims && found.size() == rows.count && words.size() == rows.count &&
              distances.size() == rows.count,
          "the assignments don't fit the descriptors");
  const Totals totals = totals_of(means, residuals, counts);
  const int32_t* new_words = found.data();
  int32_t* kept_words = words.mutable_data();
  float* kept_distances = distances.mutable_data();
  py::gil_scoped_release released;
  bool known = true;
  for (int64_t i = 0; i < rows.count; ++i)
    known &= (uint32_t(new_words[i]) < means.count) & (kept_words[i] < means.count);
  require(known, "an assignment names a word that doesn't exist");
  return gather(means, rows, new_words, kept_words, kept_distances, totals);
}

void move(const py::array& centroids, Array<float> residuals, Array<int64_t> counts, py::array moved) {
  const Rows from = rows_of(centroids), to = rows_of(moved);
  require(from.count == to.count && from.dims == to.dims, "old and new centroids differ in shape");
  const Totals totals = totals_of(from, residuals, counts);
  void* out = moved.mutable_data();
  py::gil_scoped_release released;
  move_centroids(from, totals, out, to.bytes);
}

const Binding vocabulary_training_binding([](py::module_& module) {
  module.def("grow_forest", grow);
  module.def("gather_descriptors", gather_chunk);
  module.def("move_centroids", move);
});

}  // namespace
}  // namespace insearch::vocabulary
