#include "frames/frames.h"

#include <vector>

#include "bindings/bind.h"

namespace insearch {
namespace {

using frames::Thumbnail;

frames::Plane as_plane(const py::array& array, int bits) {
  require(bits >= 8 && bits <= 12, "a plane must have from 8 to 12 bits");
  require(array.dtype().kind() == 'u' && array.itemsize() == (bits == 8 ? 1 : 2), "a plane's type must fit its bits");
  require(array.ndim() == 2 && array.size() > 0 && array.size() < (1 << 30), "a plane must be a picture");
  require(array.shape(1) == 1 || array.strides(1) == array.itemsize(), "a plane's rows must be contiguous");
  return {array.data(), int(array.shape(1)), int(array.shape(0)), array.strides(0), bits};
}

const Thumbnail& as_thumbnail(const Array<uint8_t>& array) {
  require(array.size() == sizeof(Thumbnail), "a thumbnail must have shape (3, 48, 64)");
  return *reinterpret_cast<const Thumbnail*>(array.data());
}

int as_reach(int reach) {
  require(reach >= 0 && reach <= frames::thumbnail_width, "reach must be from 0 to 64");
  return reach;
}

Array<uint8_t> shrink(const py::list& arrays, int bits, int width, int height) {
  require(width > 0 && height > 0, "width and height must be positive");
  std::vector<py::array> held;
  std::vector<frames::Plane> planes;
  for (const py::handle array : arrays) planes.push_back(as_plane(held.emplace_back(array.cast<py::array>()), bits));
  Array<uint8_t> result({int(planes.size()), height, width});
  uint8_t* out = result.mutable_data();
  {
    const py::gil_scoped_release release;
    for (size_t k = 0; k < planes.size(); ++k) frames::shrink(planes[k], width, height, out + k * width * height);
  }
  return result;
}

// The others take microseconds, less than handing the GIL to another thread and back.
const Binding frames_binding([](py::module_& parent) {
  using Bytes = const Array<uint8_t>&;
  py::module_ module = parent.def_submodule("frames");
  module.attr("WIDTH") = frames::thumbnail_width;
  module.attr("HEIGHT") = frames::thumbnail_height;
  module.def("shrink", &shrink);
  module.def("sharpness", [](const py::array& plane, int bits) { return frames::sharpness(as_plane(plane, bits)); });
  module.def("value_range", [](Bytes thumbnail) { return frames::value_range(as_thumbnail(thumbnail)); });
  module.def("difference", [](Bytes a, Bytes b) { return frames::difference(as_thumbnail(a), as_thumbnail(b)); });
  module.def("change", [](Bytes a, Bytes b, int reach, double least) {
    return frames::change(as_thumbnail(a), as_thumbnail(b), as_reach(reach), least);
  });
  module.def("misfit", [](Bytes a, Bytes middle, Bytes b, int reach) {
    return frames::misfit(as_thumbnail(a), as_thumbnail(middle), as_thumbnail(b), as_reach(reach));
  });
});

}  // namespace
}  // namespace insearch
