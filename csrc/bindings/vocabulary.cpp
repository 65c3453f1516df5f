#include "bindings/vocabulary.h"

#include <array>

#include "bindings/gpu_array.h"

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

  // (least, most, reach) for each level, or none for an exact search.
  using Beams = std::vector<std::array<int, 3>>;

  void search(const py::array& descriptors, const Beams& beams, Array<int32_t> words, Array<float> distances) const {
    const Rows rows = rows_of(descriptors);
    require(words.ndim() == 2 && words.shape(0) == rows.count && distances.size() == words.size(), kWrongResults);
    run(rows, request_of(words.shape(1), beams), words.mutable_data(), distances.mutable_data());
  }

  void search_in_place(const BorrowedArray& descriptors, const Beams& beams, const BorrowedArray& words,
                       const BorrowedArray& distances) const {
    const std::vector<int64_t>& shape = descriptors.shape;
    require(shape.size() == 2 && shape[1] <= kMaxDims && (descriptors.holds<uint8_t>() || descriptors.holds<float>()),
            "vectors must be a matrix of uint8 or float32");
    require(words.shape.size() == 2 && words.shape[0] == shape[0] && distances.shape == words.shape, kWrongResults);
    Request request = request_of(words.shape[1], beams);
    request.on_gpu = true;
    run({descriptors.data, descriptors.holds<uint8_t>(), shape[0], int(shape[1])}, request, words.values<int32_t>(),
        distances.values<float>());
  }

 private:
  static constexpr const char* kWrongResults = "the results have the wrong shape";

  Request request_of(int64_t k, const Beams& beams) const {
    require(k >= 1 && k <= forest_.centroids.count, kWrongResults);
    require(beams.empty() || int(beams.size()) == forest_.depth, "each level needs a beam");
    Request request{int(k), beams.empty(), {}};
    for (int level = 0, parents = 1; level < int(beams.size()); ++level) {
      const auto [least, most, reach] = beams[level];
      require(least >= 1 && (level + 1 == forest_.depth ? least <= most : least == most) &&
                  most <= std::min(kMaxBeam, parents * forest_.levels[level].fanout) && reach >= 0 && reach < 1 << 14,
              "a beam is out of range");
      request.beams[level] = {least, most, reach};
      parents = most;
    }
    return request;
  }

  void run(const Rows& rows, const Request& request, int32_t* words, float* distances) const {
    require(rows.dims == forest_.centroids.dims, "descriptors and centroids differ in length");
    py::gil_scoped_release released;
    searcher_->search(rows, request, words, distances);
  }

  std::vector<py::array> arrays_;
  Forest forest_{};
  std::unique_ptr<Searcher> searcher_;
};

const Binding vocabulary_binding([](py::module_& module) {
  py::class_<BoundForest>(module, "Forest", py::module_local())
      .def(py::init<py::array, Array<float>, Array<int16_t>, float, const std::vector<int>&, Array<int8_t>,
                    Array<uint16_t>, Array<int32_t>>())
      .def("search", &BoundForest::search, py::arg("descriptors"), py::arg("beams"), py::arg("words").noconvert(),
           py::arg("distances").noconvert())
      .def("search_in_place", &BoundForest::search_in_place);
});

}  // namespace
}  // namespace insearch::vocabulary
