#include <pybind11/stl.h>

#include <algorithm>

#include "bindings/bind.h"
#include "dense/scan.h"

namespace insearch {
namespace {

DenseSegment segment_of(const Array<int8_t>& codes, const Array<float>& scales) {
  require(codes.ndim() == 2 && codes.shape(1) > 0 && codes.shape(1) <= kMostDenseDimensions &&
              scales.size() == codes.shape(0),
          "the stored vectors don't fit their scales");
  return {{codes.data(), scales.data(), codes.shape(0), int(codes.shape(1))}, nullptr};
}

Array<float> scan(const DenseTable& table, const Array<float>& queries) {
  require(queries.ndim() == 2 && queries.shape(0) <= INT32_MAX, "the queries must be a matrix");
  py::ssize_t rows = 0;
  for (const DenseSegment& part : table.parts) {
    require(part.rows.dimensions == queries.shape(1), "the queries don't fit the stored vectors");
    rows += part.rows.count;
  }
  Array<float> products({rows, queries.shape(0)});
  {
    py::gil_scoped_release released;
    table.scan({queries.data(), int(queries.shape(0)), int(queries.shape(1))}, products.mutable_data());
  }
  return products;
}

int64_t count_resident(const DenseTable& table) {
  return std::count_if(table.parts.begin(), table.parts.end(), [](const auto& part) { return bool(part.copy); });
}

const Binding dense_binding([](py::module_& module) {
  py::class_<DenseSegment>(module, "DenseSegment", py::module_local())
      .def(py::init(&segment_of), py::arg().noconvert(), py::arg().noconvert(), py::keep_alive<1, 2>(),
           py::keep_alive<1, 3>());
  py::class_<DenseTable>(module, "DenseTable", py::module_local())
      .def(py::init([](const std::vector<DenseSegment*>& segments) {
             py::gil_scoped_release released;
             return std::make_unique<DenseTable>(segments);
           }),
           py::keep_alive<1, 2>())
      .def("scan", scan)
      .def_property_readonly("resident", count_resident);
});

}  // namespace
}  // namespace insearch
