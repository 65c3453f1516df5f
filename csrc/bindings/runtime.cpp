// The list of bindings, and what all modules share: threads, SIMD levels, Ctrl-C and the type of errors.
#include <vector>

#include "bindings/bind.h"
#include "common/parallel.h"
#include "common/simd.h"

namespace insearch {
namespace {

std::vector<Binding::Function>& bindings() {
  static std::vector<Binding::Function> list;
  return list;
}

void raise_pending_signal() {
  py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

void raise_as(const char* type, const std::exception& error) {
  py::set_error(py::module_::import("insearch.errors").attr(type), error.what());
}

const Binding runtime_binding([](py::module_& module) {
  set_interrupt_check(raise_pending_signal);
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (const std::invalid_argument& error) {
      raise_as("InputError", error);
    } catch (const DeviceError& error) {
      raise_as("DeviceError", error);
    }
  });
  module.def("threads", thread_count);
  module.def("set_threads", set_thread_count);
  module.def("simd", [] { return simd_name(simd_level()); });
  module.def("set_simd", set_simd_level);
  module.def("simd_levels", [] {
    py::list names;
    for (Simd level : supported_simd_levels()) names.append(simd_name(level));
    return names;
  });
});

}  // namespace

Binding::Binding(Function function) { bindings().push_back(function); }

void Binding::apply(py::module_& module) {
  for (Function function : bindings()) function(module);
}

}  // namespace insearch
