#include "bindings/bind.h"
#include "common/parallel.h"
#include "geometry/verify.h"

namespace insearch {
namespace {

// The pairs of picture i are starts[i]:starts[i + 1].
Array<Verdict> verify_each(const Array<int64_t>& starts, const Array<uint32_t>& query, const Array<uint32_t>& stored,
                           const Array<float>& weights, float tolerance) {
  require(starts.size() > 0 && query.size() == weights.size() && stored.size() == weights.size(),
          "the pairs' arrays differ in length");
  Array<Verdict> verdicts(starts.size() - 1);
  {
    py::gil_scoped_release released;
    parallel_for(verdicts.size(), 4, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t first = starts.data()[i], last = starts.data()[i + 1];
        require(0 <= first && first <= last && last <= weights.size(), "starts must rise within the pairs");
        verdicts.mutable_data()[i] =
            verify({query.data() + first, stored.data() + first, weights.data() + first, last - first}, tolerance);
      }
    });
  }
  return verdicts;
}

const Binding geometry_binding([](py::module_& module) {
  PYBIND11_NUMPY_DTYPE(Verdict, score, inliers, certainty, spread, centres, zoom, patches, strays, homography);
  module.attr("verdict_dtype") = py::dtype::of<Verdict>();
  module.def("verify", verify_each);
});

}  // namespace
}  // namespace insearch
