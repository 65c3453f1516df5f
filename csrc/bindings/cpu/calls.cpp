#include "bindings/bind.h"
#include "common/parallel.h"

namespace insearch {
namespace {

py::list side_by_side(const py::list& calls) {
  py::list results(calls.attr("copy")());
  const int64_t count = py::len(results);
  py::gil_scoped_release(), parallel_for(count, 1, [&](int64_t at, int64_t) {
    py::gil_scoped_acquire gil;
    results[at] = results[at]();
  });
  return results;
}

const Binding calls_binding([](py::module_& module) { module.def("side_by_side", side_by_side); });

}  // namespace
}  // namespace insearch
