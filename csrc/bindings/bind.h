// What every binding uses. Bindings check and convert arguments, and release the GIL around the work.
// Classes are bound with py::module_local(), because _cpu and _cuda define the same names.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "common/require.h"

namespace insearch {

namespace py = pybind11;

// A C-contiguous array. Other layouts are copied, and other types are converted only where NumPy calls it safe.
template <class T>
using Array = py::array_t<T, py::array::c_style>;

// A file declares `const Binding NAME_binding([](py::module_& module) { ... });` to add to the module it is linked
// into. The files of a folder are compiled as one, so their names must differ.
class Binding {
 public:
  using Function = void (*)(py::module_&);
  explicit Binding(Function function);
  static void apply(py::module_& module);
};

}  // namespace insearch
