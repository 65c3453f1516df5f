#include "networks/networks.h"

#include "common/require.h"
#include "common/simd.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace insearch::networks {
namespace {

Shape shape_of(const Step& step, const std::vector<Shape>& before) {
  const auto exists = [&](int map) { return map >= 0 && map < int(before.size()); };
  require(exists(step.input) && exists(step.coarser) && (step.stride == 1 || step.stride == 2) &&
              (step.input == 0) == (step.operation == Operation::stem),
          "a step of the network has no input");
  const auto [height, width, channels] = before[step.input];
  const Shape strided{(height - 1) / step.stride + 1, (width - 1) / step.stride + 1, step.layer.outputs};
  const Shape& coarser = before[step.coarser];
  const auto fitting = [](bool fits, Shape shape) {
    require(fits, "the picture's size doesn't fit the network");
    return shape;
  };
  switch (step.operation) {
    case Operation::stem:
      return fitting(step.layer.inputs() == 27, strided);
    case Operation::pointwise:
      return fitting(step.layer.inputs() == channels && step.stride == 1, strided);
    case Operation::depthwise:
      return fitting(step.layer.inputs() == 9 && step.layer.outputs == channels, strided);
    case Operation::pool:
      return fitting(height % 2 == 0 && width % 2 == 0, {height / 2, width / 2, channels});
    case Operation::merge:
      return fitting(2 * coarser.height == height && 2 * coarser.width == width && coarser.channels == channels,
                     before[step.input]);
    default:
      return fitting(step.layer.inputs() == before[step.input].size(), {1, 1, step.layer.outputs});
  }
}

}  // namespace

std::vector<Shape> shapes_of(const std::vector<Step>& steps, int height, int width) {
  std::vector<Shape> shapes{{height, width, 3}};
  for (const Step& step : steps) shapes.push_back(shape_of(step, shapes));
  return shapes;
}

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> found;
#if defined(__x86_64__)
  for (Simd level : supported_simd_levels()) {
    if (level == Simd::vnni) found.push_back(&kAvx512Vnni);
    if (level != Simd::avx2) continue;
    found.push_back(&kAvx2);
#if __has_include(<avxvnniintrin.h>)
    unsigned eax, ebx, ecx, edx;
    if (__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI)) found.push_back(&kAvxVnni);
#endif
  }
#endif
  return found;
}

}  // namespace insearch::networks
