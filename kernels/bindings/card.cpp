#include "card.h"

#include "bindings/bind.h"

namespace insearch {
namespace {

const Binding binding([](py::module_& module) {
  module.def("open_card", open_card, py::call_guard<py::gil_scoped_release>());
});

}  // namespace
}  // namespace insearch
