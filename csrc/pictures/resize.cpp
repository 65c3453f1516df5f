// Rows are mixed first, since that vectorises whatever the channels are, and leaves fewer rows to mix along.
#include "pictures/resize.h"

#include <algorithm>
#include <vector>

#include "common/simd.h"

namespace insearch::arrays {
namespace {

using Pixel = float __attribute__((vector_size(16), aligned(4)));  // its fourth lane is the next pixel's red

// For each pixel along an axis, its first tap and `count` weights, of which some may be zero.
struct Axis {
  std::vector<int> firsts;
  std::vector<float> weights;
  int count = 0;

  Axis(Filter filter, int from, int to) {
    std::vector<Taps> all;
    for (int at = 0; at < to; ++at) {
      const Taps& taps = all.emplace_back(filter, at, from, to);
      count = std::max(count, taps.end - taps.first);
    }
    for (const Taps& taps : all) {
      const int first = firsts.emplace_back(std::min(taps.first, from - count));
      for (int i = first; i < first + count; ++i)
        weights.push_back(i >= taps.first && i < taps.end ? taps.weight(i) / taps.total : 0);
    }
  }
};

void mix_rows(const HostPicture& from, const Axis& down, int64_t y, float* __restrict sums) {
  const int length = 3 * from.width;
  std::fill_n(sums, length, 0.f);
  for (int k = 0; k < down.count; k += 2) {
    const int other = std::min(k + 1, down.count - 1);
    const uint8_t* __restrict upper = from.pixels + (down.firsts[y] + k) * from.stride;
    const uint8_t* __restrict lower = from.pixels + (down.firsts[y] + other) * from.stride;
    const float a = down.weights[y * down.count + k], b = other > k ? down.weights[y * down.count + other] : 0;
    for (int at = 0; at < length; ++at) sums[at] += a * upper[at] + b * lower[at];
  }
}

// Four pixels at a time, so that their sums don't wait for each other.
void mix_along(const float* row, const Axis& across, float* __restrict out) {
  const int64_t width = across.firsts.size(), count = across.count;
  for (int64_t start = 0; start < width; start += 4) {
    Pixel sums[4] = {};
    const float *pixels[4], *weights[4];
    for (int k = 0; k < 4; ++k) {
      const int64_t x = std::min(start + k, width - 1);
      pixels[k] = row + 3 * across.firsts[x], weights[k] = &across.weights[x * count];
    }
    for (int64_t tap = 0; tap < count; ++tap) {
      for (int k = 0; k < 4; ++k) sums[k] += *reinterpret_cast<const Pixel*>(pixels[k] + 3 * tap) * weights[k][tap];
    }
    for (int k = 0; k < 4; ++k) *reinterpret_cast<Pixel*>(out + 3 * (start + k)) = sums[k];
  }
}

void round_levels(const float* __restrict values, int count, uint8_t* __restrict out) {
  for (int at = 0; at < count; ++at) out[at] = uint8_t(std::clamp(int(values[at] + 0.5f), 0, 255));
}

}  // namespace

void resize_on_host(const HostPicture& from, int width, int height, Filter filter, uint8_t* to) {
  const Axis across(filter, from.width, width), down(filter, from.height, height);
  std::vector<float> mixed(3 * from.width + 1), levels(3 * (width + 4));
  vectorised([&] {
    for (int64_t y = 0; y < height; ++y) {
      mix_rows(from, down, y, mixed.data());
      mix_along(mixed.data(), across, levels.data());
      round_levels(levels.data(), 3 * width, to + 3 * y * width);
    }
  });
}

}  // namespace insearch::arrays
