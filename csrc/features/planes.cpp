#include "features/planes.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "common/parallel.h"
#include "common/simd.h"
#include "features/keypoint.h"
#include "features/lanes.h"

namespace insearch::features {
namespace {

constexpr Lanes lanes;

// Calls body(first, last, rows) for bands of [begin, end), with working memory for `row_count` rows of the plane.
template <class Body>
void for_bands(const Plane& plane, int begin, int end, int row_count, Body body) {
  parallel_for(std::max(end - begin, 0), std::max(48, 32768 / plane.width), [&](int64_t first, int64_t last) {
    const std::unique_ptr<float[]> memory(new float[size_t(row_count) * (plane.stride + 32) + 16]);
    float* aligned = memory.get() + (-reinterpret_cast<uintptr_t>(memory.get()) % 64) / sizeof(float);
    const Plane rows{aligned + 16, plane.width, row_count, plane.stride + 32};  // with 16 spare floats on each side
    vectorised([&] { body(begin + int(first), begin + int(last), rows); });
  });
}

void mix_row(const Picture& picture, int y, const ChannelMix mix, float* out) {
  const int width = picture.width;
  const uint8_t* in = picture.pixels + int64_t(std::min(y, picture.height - 1)) * width * picture.channels;
  if (picture.channels == 1) {
    lanes.each(width, [&](int x) { out[x] = mix.of<1>(in + x); });
  } else {
    lanes.each(width, [&](int x) { out[x] = mix.of<3>(in + 3 * x); });
  }
  if (width == 1) out[1] = out[0];
}

void load_picture(const Picture& picture, int channel, bool enlarged, const Plane& to) {
  for_bands(to, 0, to.height, 2, [&](int first, int last, const Plane& rows) {
    float *upper = rows.row(0), *lower = rows.row(1);
    for (int y = first; y < last; ++y) {
      float* out = to.row(y);
      if (!enlarged) {
        mix_row(picture, y, ChannelMix(channel), out);
        continue;
      }
      if (y == first) mix_row(picture, y / 2, ChannelMix(channel), upper);
      if (y % 2) mix_row(picture, y / 2 + 1, ChannelMix(channel), lower);
      const float* other = y % 2 ? lower : upper;
      lanes.each(to.width / 2, [&](int x) {
        const float left = upper[x] + other[x], right = upper[x + 1] + other[x + 1];
        out[2 * x] = 0.5f * left, out[2 * x + 1] = 0.25f * (left + right);
      });
      if (to.width % 2) out[to.width - 1] = 0.5f * (upper[to.width / 2] + other[to.width / 2]);
      if (y % 2) std::swap(upper, lower);
    }
  });
}

// Blurs `from`, and keeps every Step-th row and column.
template <int Step, int Radius>
void blur_row(const Plane from, const Plane to, const Gaussian gaussian, int y, float* line) {
  const float* in[2 * Radius + 1];
  for (int i = -Radius; i <= Radius; ++i) in[Radius + i] = from.nearest_row(Step * y + i);
  lanes.each(from.width, [&](int x) { line[x] = gaussian.apply<Radius>([&](int i) { return in[Radius + i][x]; }); });
  std::fill_n(line - Radius, Radius, line[0]);
  std::fill_n(line + from.width, Radius, line[from.width - 1]);
  float* out = to.row(y);
  lanes.each(to.width, [&](int x) { out[x] = gaussian.apply<Radius>([&](int i) { return line[Step * x + i]; }); });
}

template <int Step>
void blur(const Plane& from, const Plane& to, const Gaussian& gaussian) {
  gaussian.with_radius([&](auto radius) {
    for_bands(from, 0, to.height, 1, [&](int first, int last, const Plane& rows) {
      for (int y = first; y < last; ++y) blur_row<Step, radius()>(from, to, gaussian, y, rows.pixels);
    });
  });
}

// The Hessian detector on a band of one octave. Responses are never stored as planes: each level keeps its last three
// rows, and a running maximum over them marks the few pixels that deserve a closer look.
class HessianBand {
 public:
  static constexpr int kRows = 3 * kLevels + kSteps + 1;

  HessianBand(const Pyramid& pyramid, int octave, const Plane& rows)
      : pyramid_(pyramid), octave_(octave), rows_(rows) {}

  void scan(int first, int last, float least, std::vector<Keypoint>& found) const {
    respond(first - 1), respond(first);
    for (int y = first; y < last; ++y) {
      respond(y + 1);
      take_maxima();
      for (int level = 1; level <= kSteps; ++level) find_peaks(y, level, least, found);
    }
  }

 private:
  float* responses(int level, int y) const { return rows_.row(3 * level + y % 3); }
  float* maxima(int level) const { return rows_.row(3 * kLevels + level - 1); }

  void respond(int y) const {
    for (int level = 0; level < kLevels; ++level) {
      const Plane plane = pyramid_.plane(octave_, level);
      const float *in = plane.row(y) + 1, gain = response_gain(level);
      const int64_t stride = plane.stride;
      float* out = responses(level, y);  // out[x] belongs to pixel x + 1
      lanes.each(plane.width - 2, [&](int x) {
        out[x] = hessian_response([&](int dx, int dy) { return in[dy * stride + x + dx]; }, gain);
      });
    }
  }

  // The greatest response of three rows and three levels, for each column.
  void take_maxima() const {
    const Plane rows = rows_;
    float* out = maxima(1);
    lanes.each(rows.width - 2, [&](int x) {
      float most[kLevels];
      INSEARCH_UNROLL
      for (int k = 0; k < kLevels; ++k) {
        most[k] = greater(greater(rows.row(3 * k)[x], rows.row(3 * k + 1)[x]), rows.row(3 * k + 2)[x]);
      }
      INSEARCH_UNROLL
      for (int k = 0; k < kSteps; ++k) out[k * rows.stride + x] = greater(greater(most[k], most[k + 1]), most[k + 2]);
    });
  }

  void find_peaks(int y, int level, float least, std::vector<Keypoint>& found) const {
    const int count = rows_.width - 2 * kBorder;
    const float *here = responses(level, y) + kBorder - 1, *most = maxima(level) + kBorder - 1;
    char* marks = reinterpret_cast<char*>(rows_.row(kRows - 1));
    lanes.each(count, [&](int x) {
      marks[x] = here[x] >= greater(greater(most[x - 1], most[x + 1]), greater(most[x], least));
    });
    const float* near[3] = {responses(level, y - 1), responses(level, y), responses(level, y + 1)};
    for (char* mark = marks; (mark = static_cast<char*>(std::memchr(mark, 1, marks + count - mark))); ++mark) {
      const int x = int(mark - marks) + kBorder;
      const auto at = [&](int dx, int dy, int dlevel) { return near[dy + 1][3 * dlevel * rows_.stride + x - 1 + dx]; };
      Keypoint keypoint;
      if (is_peak(at) && fit_peak(at, {x, y, level, pyramid_.pixel_size(octave_)}, keypoint)) {
        found.push_back(keypoint);
      }
    }
  }

  const Pyramid& pyramid_;
  const int octave_;
  const Plane rows_;
};

// The keypoints that the bands find, on any threads.
class Collector {
 public:
  // Calls scan(first, last, rows, found) for the bands of the plane inside its border.
  template <class Scan>
  void scan(const Plane& plane, int row_count, Scan scan) {
    for_bands(plane, kBorder, plane.height - kBorder, row_count, [&](int first, int last, const Plane& rows) {
      std::vector<Keypoint> found;
      scan(first, last, rows, found);
      const std::lock_guard lock(mutex_);
      keypoints_.insert(keypoints_.end(), found.begin(), found.end());
    });
  }
  std::vector<Keypoint> take() { return std::move(keypoints_); }

 private:
  std::mutex mutex_;
  std::vector<Keypoint> keypoints_;
};

void find_blobs(const Pyramid& pyramid, int octave, float least, Collector& collector) {
  collector.scan(pyramid.plane(octave, 0), HessianBand::kRows,
                 [&](int first, int last, const Plane& rows, auto& found) {
                   HessianBand(pyramid, octave, rows).scan(first, last, least, found);
                 });
}

void find_corners(const Pyramid& pyramid, int octave, int level, float least, Collector& collector) {
  const Harris harris(pyramid, octave, level);
  const Plane plane = pyramid.plane(octave, level);
  for_bands(plane, 0, plane.height, 0, [=](int first, int last, const Plane&) {
    for (int y = first; y < last; ++y) {
      harris.put_moments(0, y), harris.put_moments(plane.width - 1, y);
      lanes.each(plane.width - 2, [&](int x) { harris.put_moments<true>(x + 1, y); });
    }
  });
  for (int i = 0; i < 3; ++i) blur<1>(pyramid.spare(octave, i + 1), pyramid.spare(octave, i), Gaussian::window(level));
  for_bands(plane, 0, plane.height, 0, [=](int first, int last, const Plane&) {
    for (int y = first; y < last; ++y) lanes.each(plane.width, [&](int x) { harris.put_response(x, y); });
  });
  collector.scan(plane, 0, [=](int first, int last, const Plane&, auto& found) {
    Keypoint keypoint;
    for (int y = first; y < last; ++y) {
      for (int x = kBorder; x < plane.width - kBorder; ++x) {
        if (harris.find_corner(x, y, least, keypoint)) found.push_back(keypoint);
      }
    }
  });
}

}  // namespace

void build_pyramid(const Picture& picture, const Pyramid& pyramid, int channel) {
  const auto plane = [&](int octave, int level) { return pyramid.plane(octave, level, channel); };
  load_picture(picture, channel, pyramid.enlarged, plane(0, 1));
  blur<1>(plane(0, 1), plane(0, 0), Gaussian::towards(0, 0));
  for (int octave = 0; octave < pyramid.octaves; ++octave) {
    if (octave) blur<2>(plane(octave - 1, kSteps - 1), plane(octave, 0), Gaussian::towards(octave, 0));
    for (int level = 1; level < levels_of(channel); ++level) {
      blur<1>(plane(octave, level - 1), plane(octave, level), Gaussian::towards(octave, level));
    }
  }
}

std::vector<Keypoint> find_keypoints(const Pyramid& pyramid, bool harris, float threshold) {
  Collector collector;
  const float least = threshold * threshold;
  for (int octave = 0; octave < pyramid.octaves && pyramid.octave[octave].width > 2 * kBorder; ++octave) {
    if (harris) {
      for (int level = 1; level <= kSteps; ++level) find_corners(pyramid, octave, level, least, collector);
    } else {
      find_blobs(pyramid, octave, least, collector);
    }
  }
  return collector.take();
}

}  // namespace insearch::features
