#include <algorithm>
#include <vector>

#include "common/simd.h"
#include "frames/frames.h"

namespace insearch::frames {
namespace {

constexpr int rows_per_cell = 4;  // more would cost memory traffic and change little

template <class Sample>
const Sample* row(const Plane& plane, int y) {
  return reinterpret_cast<const Sample*>(static_cast<const char*>(plane.data) + y * plane.stride);
}

// Where cell `index` of `cells` starts and ends among `length` samples. It is never empty.
std::pair<int, int> cell(int index, int cells, int length) {
  const int first = int(int64_t(index) * length / cells);
  return {first, std::max(first + 1, int(int64_t(index + 1) * length / cells))};
}

template <int count>
int dot(const int16_t* a, const int16_t* b) {
  int sum = 0;
#pragma GCC unroll 1  // unrolled first, it would not be vectorised
  for (int k = 0; k < count; ++k) sum += a[k] * b[k];
  return sum;
}

template <class Sample>
void shrink_samples(const Plane& plane, int width, int height, uint8_t* out) {
  // A cell's columns are summed `lanes` at a time, under weights that are zero beyond its end.
  constexpr int lanes = 16;
  const int length = plane.width, span = (length / width + lanes) / lanes * lanes;
  std::vector<int16_t> sums(length + span), weights(width * span);
  std::vector<int> firsts(width), totals(width);
  std::vector<float> scales(width);
  for (int x = 0; x < width; ++x) {
    const auto [first, end] = cell(x, width, length);
    firsts[x] = first;
    std::fill_n(&weights[x * span], end - first, 1);
    scales[x] = 1.0f / float(end - first) / float(1 << (plane.bits - 8));
  }
  for (int y = 0; y < height; ++y, out += width) {
    const auto [top, bottom] = cell(y, height, plane.height);
    const int rows = std::min(bottom - top, rows_per_cell);
    int16_t* __restrict sum = sums.data();
    std::fill_n(sum, length, 0);
    for (int k = 0; k < rows; ++k) {
      const Sample* __restrict samples = row<Sample>(plane, top + (2 * k + 1) * (bottom - top) / (2 * rows));
      for (int x = 0; x < length; ++x) sum[x] = int16_t(sum[x] + samples[x]);
    }
    std::fill(totals.begin(), totals.end(), 0);
    for (int part = 0; part < span; part += lanes)
      for (int x = 0; x < width; ++x) totals[x] += dot<lanes>(sum + firsts[x] + part, &weights[x * span + part]);
    const float per_row = 1.0f / float(rows);
    const int* __restrict total = totals.data();
    const float* __restrict scale = scales.data();
    for (int x = 0; x < width; ++x) out[x] = uint8_t(std::min(255, int(float(total[x]) * scale[x] * per_row + 0.5f)));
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
