#include "bindings/bind.h"
#include "dense/scan.h"

namespace insearch {
namespace {

void scan(const Array<int8_t>& codes, const Array<float>& scales, const Array<float>& queries, Array<float> products) {
  require(codes.ndim() == 2 && queries.ndim() == 2 && codes.shape(1) == queries.shape(1) && codes.shape(1) > 0 &&
              codes.shape(1) <= kMostDenseDimensions && queries.shape(0) <= INT32_MAX,
          "the queries don't fit the stored vectors");
  require(scales.size() == codes.shape(0) && products.size() == codes.shape(0) * queries.shape(0),
          "the stored vectors don't fit their scales");
  float* out = products.mutable_data();
  py::gil_scoped_release released;
  dense_scan({codes.data(), scales.data(), codes.shape(0), int(codes.shape(1))}, queries.data(), int(queries.shape(0)),
             out);
}

const Binding binding([](py::module_& module) {
  module.def("dense_scan", scan, py::arg("codes"), py::arg("scales"), py::arg("queries"),
             py::arg("products").noconvert());
});

}  // namespace
}  // namespace insearch
