// The Gaussian scale space (Lowe, 2004): its layout, and the value of each of its pixels.
//
// An octave has kLevels planes of floats in grey levels. Level k stands for the scale kBaseScale * 2^(k/3), in the
// octave's pixels. Its blur is a little less, since the detectors' 3x3 derivatives supply the rest. Pixel (x, y) of
// an octave is pixel (2x, 2y) of the one before. Colour adds two more pyramids, for the opponent channels.
#pragma once

#include <math.h>

#include <cstdint>
#include <type_traits>

#include "common/host_device.h"
#include "features/features.h"

namespace insearch::features {

constexpr int kSteps = 3;  // levels to a doubling of the scale; patches are read from the first kSteps of an octave
constexpr int kLevels = kSteps + 2;
constexpr int kMaxOctaves = 12;
constexpr int kSmallestOctave = 12;  // pixels on the shorter side
constexpr float kBaseScale = 1.2f;
constexpr float kDerivativeVariance = 1.f / 3;
constexpr float kCameraVariance = 0.25f;  // the blur that a picture is taken to have

// Unlike fminf and fmaxf these are one instruction on x86. Each gives `b` if `a` is NaN.
template <class T>
INSEARCH_HD constexpr T lesser(T a, T b) {
  return a < b ? a : b;
}
template <class T>
INSEARCH_HD constexpr T greater(T a, T b) {
  return a > b ? a : b;
}
template <class T>
INSEARCH_HD constexpr T clamp(T value, T low, T high) {
  return lesser(greater(value, low), high);
}

INSEARCH_HD float level_scale(float level) { return kBaseScale * exp2f(level / kSteps); }
inline float level_variance(int level) { return level_scale(level) * level_scale(level) - kDerivativeVariance; }

// The colour channels serve descriptors only.
inline int levels_of(int channel) { return channel ? kSteps : kLevels; }

struct Plane {
  float* pixels;
  int width, height, stride;  // at least 2 x 2

  INSEARCH_HD float* row(int y) const { return pixels + int64_t(y) * stride; }
  INSEARCH_HD float* nearest_row(int y) const { return row(clamp(y, 0, height - 1)); }
};

struct Pyramid {
  struct Octave {
    int width, height, stride;
    int64_t offset;
  };

  float* memory = nullptr;  // `size` floats, which the device provides
  int64_t size, channel_size = 0;
  int channels, octaves = 0;
  bool enlarged;  // the first octave has twice the picture's resolution
  Octave octave[kMaxOctaves];

  Pyramid(const Picture& picture, const Options& options)
      : channels(options.colour ? 3 : 1), enlarged(int64_t(picture.width) * picture.height < options.enlarge_below) {
    int width = greater(enlarged ? 2 * picture.width - 1 : picture.width, 2);
    int height = greater(enlarged ? 2 * picture.height - 1 : picture.height, 2);
    do {
      const int stride = (ceil_div(width, 16) | 1) * 16;  // an odd number of cache lines, so rows use all cache sets
      octave[octaves++] = {width, height, stride, channel_size};
      channel_size += int64_t(stride) * height * kLevels;
      width = ceil_div(width, 2), height = ceil_div(height, 2);
    } while (octaves < kMaxOctaves && lesser(width, height) >= kSmallestOctave);
    size = channel_size * (channels + options.harris);
  }

  INSEARCH_HD Plane plane(int index, int level, int channel = 0) const {
    const Octave& o = octave[index];
    return {memory + channel * channel_size + o.offset + int64_t(o.stride) * o.height * level, o.width, o.height,
            o.stride};
  }
  // Working planes for the Harris detector.
  INSEARCH_HD Plane spare(int index, int number) const { return plane(index, number, channels); }
  // The width of an octave's pixel, in pixels of the picture.
  INSEARCH_HD float pixel_size(int index) const { return float(1 << index) * (enlarged ? 0.5f : 1.f); }
};

// Channel 0 is luma, 1 is red against green, and 2 is yellow against blue.
struct ChannelMix {
  float red, green, blue;

  INSEARCH_HD explicit ChannelMix(int channel)
      : red(channel == 0 ? 0.299f : (channel == 1 ? 0.5f : 0.25f)),
        green(channel == 0 ? 0.587f : (channel == 1 ? -0.5f : 0.25f)),
        blue(channel == 0 ? 0.114f : (channel == 1 ? 0.f : -0.5f)) {}

  template <int Channels>
  INSEARCH_HD float of(const uint8_t* pixel) const {
    return red * pixel[0] + green * pixel[Channels / 2] + blue * pixel[Channels - 1];
  }
};

// One half of a symmetric kernel that sums to one.
struct Gaussian {
  static constexpr int kMaxRadius = 8;
  int radius;
  float taps[kMaxRadius + 1] = {};

  explicit Gaussian(float variance) : radius(clamp(int(3 * sqrtf(variance) + 0.75f), 2, int(kMaxRadius))) {
    float sum = 0;
    for (int i = 0; i <= radius; ++i) sum += (i ? 2 : 1) * (taps[i] = expf(-0.5f * i * i / variance));
    for (float& tap : taps) tap /= sum;
  }

  // The blur that makes a level: from the level below, from the picture, or from level kSteps - 1 of the last octave.
  static Gaussian towards(int octave, int level) {
    if (level > 0) return Gaussian(level_variance(level) - level_variance(level - 1));
    if (octave == 0) return Gaussian(level_variance(0) - kCameraVariance);
    return Gaussian(4 * level_variance(0) - level_variance(kSteps - 1));
  }

  // The window over which the Harris detector of a level sums its moments.
  static Gaussian window(int level) { return Gaussian(level_scale(level) * level_scale(level)); }

  // The weighted sum of at(-Radius) to at(Radius).
  template <int Radius, class At>
  INSEARCH_HD float apply(At at) const {
    float sum = taps[0] * at(0);
    for (int i = 1; i <= Radius; ++i) sum += taps[i] * (at(-i) + at(i));
    return sum;
  }

  // Calls body(std::integral_constant<int, radius>).
  template <int Radius = 2, class Body>
  void with_radius(Body body) const {
    if (radius == Radius) return body(std::integral_constant<int, Radius>());
    if constexpr (Radius < kMaxRadius) with_radius<Radius + 1>(body);
  }
};

}  // namespace insearch::features
