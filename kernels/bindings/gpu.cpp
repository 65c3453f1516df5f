#include "gpu.h"

#include <pybind11/stl.h>

#include <algorithm>

#include "bindings/gpu_array.h"
#include "bindings/graph.h"

namespace insearch {
namespace {

// What a DLPack capsule named "dltensor" begins with.
struct DlTensor {
  static constexpr int kCuda = 2, kCudaManaged = 13;

  char* data;
  int32_t device_type, device_id, ndim;
  uint8_t code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;  // in elements; null strides mean C order
  uint64_t byte_offset;

  bool is_contiguous() const {
    if (!strides || std::count(shape, shape + ndim, 0)) return true;
    int64_t step = 1;
    for (int axis = ndim - 1; axis >= 0; step *= shape[axis--]) {
      if (shape[axis] > 1 && strides[axis] != step) return false;
    }
    return true;
  }
};

// The capsule keeps its name, so its own destructor hands the memory back.
BorrowedArray borrow(const py::object& array) {
  const py::object capsule = array.attr("__dlpack__")(py::arg("stream") = handover_stream());
  const auto* tensor = static_cast<const DlTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (!tensor) throw py::error_already_set();
  require((tensor->device_type == DlTensor::kCuda || tensor->device_type == DlTensor::kCudaManaged) &&
              tensor->device_id == 0 && tensor->lanes == 1 && tensor->is_contiguous(),
          "the array must be C-contiguous and on the first GPU");
  py::gil_scoped_release(), await_handover();
  return {capsule,
          tensor->data + tensor->byte_offset,
          {tensor->shape, tensor->shape + tensor->ndim},
          tensor->code,
          tensor->bits};
}

// Memory that `owner` holds, and that no stream is still working on.
BorrowedArray at_address(py::object owner, uintptr_t address, std::vector<int64_t> shape, const py::dtype& type) {
  const auto code = type.kind() == 'f'   ? BorrowedArray::kFloat
                    : type.kind() == 'i' ? BorrowedArray::kSigned
                                         : BorrowedArray::kUnsigned;
  return {std::move(owner), reinterpret_cast<void*>(address), std::move(shape), code, int(8 * type.itemsize())};
}

std::unique_ptr<graph::Graph> graph_in_place(const BorrowedArray& vectors, int64_t k) {
  require(vectors.shape.size() == 2, "vectors must be a matrix");
  const int64_t size = vectors.shape[0], dimensions = vectors.shape[1];
  return std::make_unique<graph::Graph>(size, k, [&](RankKey* keys) {
    if (vectors.holds<double>()) {
      graph::find_neighbours_in_place(vectors.values<double>(), size, dimensions, k, keys);
    } else {
      graph::find_neighbours_in_place(vectors.values<float>(), size, dimensions, k, keys);
    }
  });
}

const Binding binding([](py::module_& module) {
  module.def("open_gpu", open_gpu, py::call_guard<py::gil_scoped_release>());
  module.def("set_resident_share", set_resident_share);
  module.def("free_bytes", free_bytes, py::call_guard<py::gil_scoped_release>());
  py::class_<BorrowedArray>(module, "BorrowedArray", py::module_local())
      .def(py::init(&borrow))
      .def(py::init(&at_address));
  module.def("graph_in_place", graph_in_place);
});

}  // namespace
}  // namespace insearch
