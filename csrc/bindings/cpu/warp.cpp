#include "geometry/warp.h"

#include "bindings/bind.h"
#include "common/parallel.h"

namespace insearch {
namespace {

Array<uint8_t> warped(const Array<uint8_t>& picture, const Array<double>& corners, int64_t width, int64_t height) {
  require(picture.ndim() == 3 && picture.shape(2) == 3 && picture.size() <= 1 << 24 && corners.size() == 8,
          "a warp takes a small RGB picture and four corners");
  Array<uint8_t> planes({int64_t(4), height, width});
  const Size source{picture.shape(1), picture.shape(0)};
  py::gil_scoped_release(),
      warp_outline(picture.data(), source, corners.data(), {width, height}, planes.mutable_data());
  return planes;
}

Array<float> colour_distances(const Array<float>& example, const Array<float>& others, float most) {
  require(example.ndim() == 3 && example.shape(0) == 3 && example.size() > 0 && others.ndim() == 4 &&
              std::equal(example.shape(), example.shape() + 3, others.shape() + 1),
          "the pictures must have three planes of one size");
  const Size size{example.shape(2), example.shape(1)};
  const int64_t count = others.shape(0), area = size.width * size.height;
  Array<float> distances({count, size.height, size.width});
  float* out = distances.mutable_data();
  py::gil_scoped_release(), parallel_for(count, 1, [&](int64_t at, int64_t) {
    nearest_colours(example.data(), others.data() + 3 * area * at, size, most, out + area * at);
  });
  return distances;
}

const Binding warp_binding([](py::module_& module) {
  module.def("warp_outline", warped);
  module.def("nearest_colours", colour_distances);
});

}  // namespace
}  // namespace insearch
