#include <algorithm>
#include <vector>

#include "common/simd.h"
#include "frames/frames.h"

namespace insearch::frames {
namespace {

constexpr int rows_per_cell = 8;  // so that sums of 12-bit samples fit 16 bits

template <class Sample>
const Sample* row(const Plane& plane, int y) {
  return reinterpret_cast<const Sample*>(static_cast<const char*>(plane.data) + y * plane.stride);
}

// Where cell `index` of `cells` starts and ends among `length` samples. It is never empty.
std::pair<int, int> cell(int index, int cells, int length) {
  const int first = int(int64_t(index) * length / cells);
  return {first, std::max(first + 1, int(int64_t(index + 1) * length / cells))};
}

template <class Sample>
void shrink_samples(const Plane& plane, int width, int height, uint8_t* out) {
  std::vector<uint16_t> sums(plane.width);
  std::vector<std::pair<int, int>> columns(width);
  std::vector<float> scales(width);
  for (int x = 0; x < width; ++x) {
    columns[x] = cell(x, width, plane.width);
    scales[x] = 1.0f / float((columns[x].second - columns[x].first) << (plane.bits - 8));
  }
  const int length = plane.width;
  for (int y = 0; y < height; ++y) {
    const auto [top, bottom] = cell(y, height, plane.height);
    const int rows = std::min(bottom - top, rows_per_cell);
    uint16_t* __restrict sum = sums.data();
    std::fill_n(sum, length, 0);
    for (int k = 0; k < rows; ++k) {
      const Sample* __restrict samples = row<Sample>(plane, top + (2 * k + 1) * (bottom - top) / (2 * rows));
      for (int x = 0; x < length; ++x) sum[x] += samples[x];
    }
    const float per_row = 1.0f / float(rows);
    for (int x = 0; x < width; ++x) {
      int total = 0;
      for (int k = columns[x].first; k < columns[x].second; ++k) total += sum[k];
      *out++ = uint8_t(std::min(255, int(float(total) * scales[x] * per_row + 0.5f)));
    }
  }
}

template <class Sample>
double sharpness_of(const Plane& plane) {
  const int gap = 2 * std::max(1, std::max(plane.width, plane.height) / 1024);  // even, to stay within one field
  const int length = plane.width - gap, shift = sizeof(Sample) == 1 ? 0 : plane.bits - 8;
  int64_t total = 0, count = 0;
  for (int y = 0; y + gap < plane.height && length > 0; y += std::max(1, plane.height / 64), count += length) {
    const Sample *here = row<Sample>(plane, y), *below = row<Sample>(plane, y + gap);
    for (int x = 0; x < length; ++x) {
      const int across = (here[x + gap] - here[x]) >> shift, down = (below[x] - here[x]) >> shift;
      total += across * across + down * down;
    }
  }
  return count ? double(total) / double(count) : 0.0;
}

}  // namespace

void shrink(const Plane& plane, int width, int height, uint8_t* out) {
  vectorised([&] {
    plane.bits == 8 ? shrink_samples<uint8_t>(plane, width, height, out)
                    : shrink_samples<uint16_t>(plane, width, height, out);
  });
}

double sharpness(const Plane& plane) {
  double result = 0;
  vectorised([&] { result = plane.bits == 8 ? sharpness_of<uint8_t>(plane) : sharpness_of<uint16_t>(plane); });
  return result;
}

}  // namespace insearch::frames
