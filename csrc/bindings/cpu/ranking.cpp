#include "bindings/bind.h"
#include "ranking/best_rows.h"

namespace insearch {
namespace {

template <class Value>
Array<int64_t> best(const Array<int64_t>& keys, const Array<Value>& values, const Array<int64_t>& shots) {
  require(keys.size() == values.size(), "each row needs a key and a value");
  Array<int64_t> rows(shots.size());
  py::gil_scoped_release(),
      best_rows(keys.data(), values.data(), keys.size(), shots.data(), shots.size(), rows.mutable_data());
  return rows;
}

const Binding ranking_binding([](py::module_& module) {
  module.def("best_rows", best<float>);
  module.def("best_rows", best<double>);
});

}  // namespace
}  // namespace insearch
