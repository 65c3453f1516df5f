// The detectors at one pixel: their responses, and the fit that places a peak between pixels and levels.
#pragma once

#include "features/pyramid.h"

namespace insearch::features {

constexpr int kBorder = 2;  // pixels of an octave in which no peak is sought

// Second derivatives from at(dx, dy). With Sobel's smoothing, xx * yy = xy^2 holds exactly along a straight edge in
// any direction; plain differences would find false blobs on every diagonal at the finest scales.
struct Curvature {
  float xx, yy, xy;

  template <class At>
  INSEARCH_HD explicit Curvature(At at) {
    const float falling = at(-1, -1) + at(1, 1), rising = at(1, -1) + at(-1, 1);
    const float common = 0.25f * (falling + rising) - at(0, 0);
    const float across = 0.5f * ((at(-1, 0) + at(1, 0)) - (at(0, -1) + at(0, 1)));
    xx = common + across, yy = common - across, xy = 0.25f * (falling - rising);
  }
};

// The factor that makes a level's response the square of a contrast: a Gaussian blob of height h peaks at h^2.
INSEARCH_HD float response_gain(int level) {
  const float variance = level_scale(level) * level_scale(level);
  return 16 * variance * variance;
}

// The size of the Hessian's determinant. Saddles count too, but for half, since they repeat less well than blobs.
template <class At>
INSEARCH_HD float hessian_response(At at, float gain) {
  const Curvature c(at);
  const float d = c.xx * c.yy - c.xy * c.xy;
  return greater(d, -0.5f * d) * gain;
}

// Whether at(0, 0, 0) is the greatest of its 3 x 3 x 3 neighbourhood. Of equals, the first wins.
template <class At>
INSEARCH_HD bool is_peak(At at) {
  const float centre = at(0, 0, 0);
  for (int i = 0; i < 27; ++i) {
    const float other = at(i % 3 - 1, i / 3 % 3 - 1, i / 9 - 1);
    if (i < 13 ? other >= centre : other > centre) return false;
  }
  return true;
}

// A sample of the scale space.
struct Site {
  int x, y, level;
  float pixel_size;

  INSEARCH_HD Keypoint moved(float dx, float dy, float dlevel, float response) const {
    return {(x + dx) * pixel_size, (y + dy) * pixel_size, level_scale(level + dlevel) * pixel_size, sqrtf(response)};
  }
};

// Fits a quadratic to the responses at(dx, dy, dlevel) round a peak. Refuses a peak that is a ridge, along which its
// place is uncertain.
template <class At>
INSEARCH_HD bool fit_peak(At at, const Site& site, Keypoint& keypoint) {
  constexpr float kRidgeRatio = 10;
  const float centre = at(0, 0, 0), unit = 1 / centre;
  const auto slope = [&](int x, int y, int s) { return 0.5f * unit * (at(x, y, s) - at(-x, -y, -s)); };
  const auto bend = [&](int x, int y, int s) { return 2 - unit * (at(x, y, s) + at(-x, -y, -s)); };
  const float gx = slope(1, 0, 0), gy = slope(0, 1, 0), gs = slope(0, 0, 1);
  const float xx = bend(1, 0, 0), yy = bend(0, 1, 0), ss = bend(0, 0, 1);
  const float xy = 0.25f * (bend(1, 1, 0) - bend(1, -1, 0)), det = xx * yy - xy * xy;
  if (!(det * (kRidgeRatio + 1) * (kRidgeRatio + 1) > (xx + yy) * (xx + yy) * kRidgeRatio)) return false;

  // The peak within the level is p, and it drifts by -q for each level.
  const float xs = 0.25f * (bend(1, 0, 1) - bend(1, 0, -1)), ys = 0.25f * (bend(0, 1, 1) - bend(0, 1, -1));
  const float px = (yy * gx - xy * gy) / det, py = (xx * gy - xy * gx) / det;
  const float qx = (yy * xs - xy * ys) / det, qy = (xx * ys - xy * xs) / det;
  const float ds = clamp((gs - xs * px - ys * py) / greater(ss - xs * qx - ys * qy, 0.25f * ss + 1e-6f), -1.f, 1.f);
  const float dx = clamp(px - qx * ds, -1.f, 1.f), dy = clamp(py - qy * ds, -1.f, 1.f);
  keypoint = site.moved(dx, dy, ds, centre * (1 + greater(0.5f * (gx * dx + gy * dy + gs * ds), 0.f)));
  return true;
}

// Harris-Laplace (Mikolajczyk and Schmid, 2004) at one level, in four passes over the octave's spare planes:
// put_moments fills spare 1 to 3 from the level below; each is blurred by Gaussian::window into the spare before it;
// put_response fills spare 3; find_corner reads that.
class Harris {
 public:
  INSEARCH_HD Harris(const Pyramid& pyramid, int octave, int level)
      : level_(level), pixel_size_(pyramid.pixel_size(octave)) {
    for (int i = 0; i < 4; ++i) spare_[i] = pyramid.spare(octave, i);
    for (int i = 0; i < 3; ++i) {
      levels_[i] = pyramid.plane(octave, level + i - 1), gains_[i] = sqrtf(response_gain(level + i - 1));
    }
  }

  // `Inner` promises that x is neither the first column nor the last.
  template <bool Inner = false>
  INSEARCH_HD void put_moments(int x, int y) const {
    const Plane& from = levels_[0];
    const int left = Inner || x > 0 ? x - 1 : x, right = Inner || x < from.width - 1 ? x + 1 : x;
    const float gx = 0.5f * (from.row(y)[right] - from.row(y)[left]);
    const float gy = 0.5f * (from.nearest_row(y + 1)[x] - from.nearest_row(y - 1)[x]);
    spare_[1].row(y)[x] = gx * gx, spare_[2].row(y)[x] = gx * gy, spare_[3].row(y)[x] = gy * gy;
  }

  // The root of the cornerness, which like the Hessian's response is the square of a contrast.
  INSEARCH_HD void put_response(int x, int y) const {
    const float xx = spare_[0].row(y)[x], xy = spare_[1].row(y)[x], yy = spare_[2].row(y)[x];
    spare_[3].row(y)[x] = 4 * gains_[0] * sqrtf(greater(xx * yy - xy * xy - 0.05f * (xx + yy) * (xx + yy), 0.f));
  }

  // Whether the pixel is a peak of the cornerness in space and of the Laplacian in scale.
  INSEARCH_HD bool find_corner(int x, int y, float least, Keypoint& keypoint) const {
    const auto corner = [&](int dx, int dy) { return spare_[3].row(y + dy)[x + dx]; };
    const float beside = greater(greater(corner(-1, 0), corner(1, 0)), greater(corner(0, -1), corner(0, 1)));
    if (corner(0, 0) < greater(beside, least)) return false;
    float laplacian[3];
    for (int i = 0; i < 3; ++i) {
      const Curvature c([&](int dx, int dy) { return levels_[i].row(y + dy)[x + dx]; });
      laplacian[i] = fabsf(c.xx + c.yy) * gains_[i] + 1e-6f;
    }
    const auto at = [&](int dx, int dy, int dlevel) { return corner(dx, dy) * (laplacian[dlevel + 1] / laplacian[1]); };
    return is_peak(at) && fit_peak(at, {x, y, level_, pixel_size_}, keypoint);
  }

 private:
  Plane levels_[3], spare_[4];
  float gains_[3];
  int level_;
  float pixel_size_;
};

}  // namespace insearch::features
