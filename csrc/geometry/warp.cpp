#include "geometry/warp.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "common/simd.h"

namespace insearch {
namespace {

// The homography from the unit square to a quadrilateral, in closed form (Heckbert 1989, section 2.2.3).
struct SquareToOutline {
  float a, b, c, d, e, f, g, h;

  explicit SquareToOutline(const double* corners) {
    const double x0 = corners[0], y0 = corners[1], x1 = corners[2], y1 = corners[3];
    const double x2 = corners[4], y2 = corners[5], x3 = corners[6], y3 = corners[7];
    const double x = x0 - x1 + x2 - x3, y = y0 - y1 + y2 - y3, area = (x1 - x2) * (y3 - y2) - (x3 - x2) * (y1 - y2);
    g = (x * (y3 - y2) - y * (x3 - x2)) / area, h = (y * (x1 - x2) - x * (y1 - y2)) / area;
    a = x1 - x0 + g * x1, b = x3 - x0 + h * x3, c = x0;
    d = y1 - y0 + g * y1, e = y3 - y0 + h * y3, f = y0;
  }

  // The pixel of `source` under each of `count` samples along the line at `v`, or -1. A flat outline has none.
  void line(float v, int count, Size source, int32_t* pixels) const {
    const int width = source.width, height = source.height;
    for (int i = 0; i < count; ++i) {
      const float u = (i + 0.5f) / count, depth = g * u + h * v + 1;
      const float x = (a * u + b * v + c) / depth, y = (d * u + e * v + f) / depth;
      const bool inside = (x >= 0) & (x < width) & (y >= 0) & (y < height);
      pixels[i] = int(inside ? y : 0) * width + int(inside ? x : -1);
    }
  }
};

}  // namespace

void warp_outline(const uint8_t* picture, Size source, const double* corners, Size size, uint8_t* planes) {
  const SquareToOutline homography(corners);
  const int64_t samples = 2 * size.width, area = size.width * size.height;
  std::vector<int32_t> pixels(2 * samples);
  vectorised([&] {
    for (int64_t y = 0; y < size.height; ++y) {
      for (int half = 0; half < 2; ++half) {
        homography.line((y + 0.25f + 0.5f * half) / size.height, samples, source, &pixels[half * samples]);
      }
      for (int64_t x = 0; x < size.width; ++x) {
        uint32_t sums[3] = {}, seen = 0;
        for (const int64_t at : {2 * x, 2 * x + 1, samples + 2 * x, samples + 2 * x + 1}) {
          if (pixels[at] < 0) continue;
          for (int plane = 0; plane < 3; ++plane) sums[plane] += picture[3 * pixels[at] + plane];
          ++seen;
        }
        uint8_t* out = planes + y * size.width + x;
        const float share = 1.f / std::max(seen, 1u);
        for (int plane = 0; plane < 3; ++plane) out[plane * area] = uint8_t(sums[plane] * share + 0.5f);
        out[3 * area] = seen;
      }
    }
  });
}

// A shift is one pass over whole planes. The pixels that it would take across a side are barred by a great cost.
void nearest_colours(const float* example, const float* other, Size size, float most, float* distances) {
  const int64_t width = size.width, area = width * size.height;
  std::fill_n(distances, area, most * most);
  vectorised([&] {
    for (int right = -1; right <= 1; ++right) {
      std::vector<float> barred(area);
      for (int64_t at = right < 0 ? 0 : width - 1; right && at < area; at += width) barred[at] = most * most;
      for (const int64_t shift : {right - width, int64_t(right), right + width}) {
        for (int64_t at = std::max<int64_t>(-shift, 0), end = std::min(area, area - shift); at < end; ++at) {
          float squares = barred[at];
          for (int plane = 0; plane < 3; ++plane) {
            const float error = other[plane * area + at + shift] - example[plane * area + at];
            squares += error * error;
          }
          distances[at] = squares < distances[at] ? squares : distances[at];
        }
      }
    }
    for (int64_t at = 0; at < area; ++at) distances[at] = std::sqrt(distances[at]);
  });
}

}  // namespace insearch
