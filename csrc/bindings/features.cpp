#include "features/features.h"

#include <pybind11/stl.h>

#include "bindings/gpu_array.h"

namespace insearch::features {
namespace {

template <class Length>
Picture as_picture(const uint8_t* pixels, const Length* shape, size_t axes, bool on_gpu) {
  require((axes == 2 || (axes == 3 && shape[2] == 3)) && shape[0] > 0 && shape[1] > 0,
          "a picture must have shape (height, width) or (height, width, 3)");
  return {pixels, int(shape[1]), int(shape[0]), axes == 2 ? 1 : 3, on_gpu};
}

// `given` is a BorrowedArray or a NumPy array, and holds the pixels afterwards.
Picture as_picture(py::object& given) {
  if (py::isinstance<BorrowedArray>(given)) {
    const BorrowedArray& array = *given.cast<const BorrowedArray*>();
    return as_picture(array.values<uint8_t>(), array.shape.data(), array.shape.size(), true);
  }
  const Array<uint8_t> array(given);
  given = array;
  return as_picture(array.data(), array.shape(), array.ndim(), false);
}

// The two arrays own `features` together, so nothing is copied while the GIL is held.
py::tuple as_arrays(Features&& features, const Options& options) {
  auto held = std::make_unique<Features>(std::move(features));
  const py::capsule owner(held.get(), [](void* pointer) { delete static_cast<Features*>(pointer); });
  const Features& f = *held.release();
  const py::ssize_t count = f.frames.size();
  return py::make_tuple(Array<float>({count, py::ssize_t(6)}, reinterpret_cast<const float*>(f.frames.data()), owner),
                        Array<uint8_t>({count, py::ssize_t(options.dimensions())}, f.descriptors.data(), owner));
}

template <class Work>
auto without_gil(Work work) {
  py::gil_scoped_release released;
  return work();
}

py::list extract_features(std::vector<py::object> arrays, const Options& options) {
  std::vector<Picture> pictures;
  for (py::object& array : arrays) pictures.push_back(as_picture(array));
  py::list results;
  for (Features& features : without_gil([&] { return extract(pictures, options); })) {
    results.append(as_arrays(std::move(features), options));
  }
  return results;
}

py::tuple describe_frames(py::object array, const Array<float>& rows, bool orient, const Options& options) {
  require(rows.ndim() == 2 && rows.shape(1) == 6, "frames must have shape (n, 6)");
  const Picture picture = as_picture(array);
  const Frame* first = reinterpret_cast<const Frame*>(rows.data());
  const std::vector<Frame> frames(first, first + rows.shape(0));
  return as_arrays(without_gil([&] { return describe(picture, frames, orient, options); }), options);
}

const Binding features_binding([](py::module_& module) {
  using namespace py::literals;
  py::class_<Options>(module, "FeatureOptions", py::module_local())
      .def(py::init<bool, bool, bool, bool, int, float, float, float, int64_t>(), "harris"_a, "affine"_a, "upright"_a,
           "colour"_a, "count"_a, "threshold"_a, "magnification"_a, "spread"_a, "enlarge_below"_a);
  module.def("extract_features", extract_features);
  module.def("describe_frames", describe_frames);
});

}  // namespace
}  // namespace insearch::features
