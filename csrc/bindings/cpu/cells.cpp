#include <numeric>

#include "bindings/bind.h"
#include "dense/scan.h"

namespace insearch {
namespace {

py::tuple scan(const DenseSegment& segment, const Array<float>& query, const Array<int64_t>& begins,
               const Array<int64_t>& ends) {
  require(query.size() == segment.rows.dimensions, "the queries don't fit the stored vectors");
  require(begins.size() == ends.size(), "the runs' arrays differ in length");
  std::vector<int64_t> places(begins.size() + 1);
  for (int64_t i = 0; i < begins.size(); ++i) {
    const int64_t begin = begins.data()[i], end = ends.data()[i];
    require(0 <= begin && begin <= end && end <= segment.rows.count, "the cells of the stored vectors are damaged");
    places[i + 1] = places[i] + end - begin;
  }
  Array<int64_t> rows(places.back());
  Array<float> products(places.back());
  {
    py::gil_scoped_release released;
    int64_t* numbers = rows.mutable_data();
    for (int64_t i = 0; i < begins.size(); ++i)
      std::iota(numbers + places[i], numbers + places[i + 1], begins.data()[i]);
    scan_runs(segment.rows, {query.data(), 1, segment.rows.dimensions}, begins.data(), ends.data(), places.data(),
              begins.size(), products.mutable_data());
  }
  return py::make_tuple(rows, products);
}

const Binding cells_binding([](py::module_& module) { module.def("scan_runs", scan); });

}  // namespace
}  // namespace insearch
