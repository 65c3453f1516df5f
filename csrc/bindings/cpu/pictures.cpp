#include <algorithm>

#include "bindings/bind.h"
#include "pictures/resize.h"

namespace insearch {
namespace {

// A part of a larger picture is read in place.
Array<uint8_t> resize(py::array_t<uint8_t, 0> picture, int width, int height, int filter) {
  constexpr int kLongest = 1 << 20;  // floats still tell its pixels apart
  require(picture.ndim() == 3 && picture.shape(2) == 3 && picture.size() > 0 &&
              std::max(picture.shape(0), picture.shape(1)) <= kLongest,
          "a picture must have the shape (height, width, 3)");
  require(std::min(width, height) > 0 && std::max(width, height) <= kLongest && filter >= 0 && filter <= 2,
          "a picture can't be resized in this way");
  if (picture.strides(1) != 3 || picture.strides(2) != 1) picture = Array<uint8_t>(picture);
  const arrays::HostPicture from{picture.data(), int(picture.shape(1)), int(picture.shape(0)), picture.strides(0)};
  Array<uint8_t> result({height, width, 3});
  uint8_t* to = result.mutable_data();
  {
    py::gil_scoped_release released;
    arrays::resize_on_host(from, width, height, arrays::Filter(filter), to);
  }
  return result;
}

const Binding binding([](py::module_& module) { module.def("resize_picture", resize); });

}  // namespace
}  // namespace insearch
