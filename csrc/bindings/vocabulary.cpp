#include "bindings/vocabulary.h"

#include <array>

namespace insearch::vocabulary {
namespace {

// A Searcher, with the arrays that it points into.
class BoundForest {
 public:
  BoundForest(py::array centroids, Array<float> mean, Array<int16_t> projection, float scale,
              const std::vector<int>& fanouts, Array<int8_t> codes, Array<uint16_t> biases, Array<int32_t> words)
      : arrays_{centroids, mean, projection, codes, biases, words} {
    forest_.centroids = rows_of(centroids);
    forest_.encoder = encoder_of(forest_.centroids, mean, projection, scale);
    const std::vector<int64_t> starts = level_starts(fanouts);
    const int code_dims = forest_.encoder.code_dims;
    require_forest_sizes(fanouts, forest_.encoder, codes, biases, words);
    forest_.depth = fanouts.size();
    for (int level = 0; level < forest_.depth; ++level) {
      forest_.levels[level] = {codes.data() + starts[level] * code_dims, biases.data() + starts[level], fanouts[level]};
    }
    forest_.words = words.data();
    py::gil_scoped_release released;
    searcher_ = std::make_unique<Searcher>(forest_);
  }

  // `beams` has (least, most, reach) for each level, or is empty for an exact search.
  void search(const py::array& descriptors, const std::vector<std::array<int, 3>>& beams, Array<int32_t> words,
              Array<float> distances) const {
    const Rows rows = rows_of(descriptors);
    require(rows.dims == forest_.centroids.dims, "descriptors and centroids differ in length");
    require(words.ndim() == 2 && words.shape(0) == rows.count && words.shape(1) >= 1 &&
                words.shape(1) <= forest_.centroids.count && distances.size() == words.size(),
            "the results have the wrong shape");
    require(beams.empty() || int(beams.size()) == forest_.depth, "each level needs a beam");
    Request request{int(words.shape(1)), beams.empty(), {}};
    for (int level = 0, parents = 1; level < int(beams.size()); ++level) {
      const auto [least, most, reach] = beams[level];
      require(least >= 1 && (level + 1 == forest_.depth ? least <= most : least == most) &&
                  most <= std::min(kMaxBeam, parents * forest_.levels[level].fanout) && reach >= 0 && reach < 1 << 14,
              "a beam is out of range");
      request.beams[level] = {least, most, reach};
      parents = most;
    }
    int32_t* words_out = words.mutable_data();
    float* distances_out = distances.mutable_data();
    py::gil_scoped_release released;
    searcher_->search(rows, request, words_out, distances_out);
  }

 private:
  std::vector<py::array> arrays_;
  Forest forest_{};
  std::unique_ptr<Searcher> searcher_;
};

const Binding binding([](py::module_& module) {
  py::class_<BoundForest>(module, "Forest", py::module_local())
      .def(py::init<py::array, Array<float>, Array<int16_t>, float, const std::vector<int>&, Array<int8_t>,
                    Array<uint16_t>, Array<int32_t>>())
      .def("search", &BoundForest::search, py::arg("descriptors"), py::arg("beams"), py::arg("words").noconvert(),
           py::arg("distances").noconvert());
});

}  // namespace
}  // namespace insearch::vocabulary
