// What extraction does on any device: it forms batches, keeps the best keypoints, and has them shaped and described.
#include <algorithm>
#include <cmath>
#include <string>
#include <tuple>

#include "common/parallel.h"
#include "common/require.h"
#include "features/features.h"

namespace insearch::features {
namespace {

// Small features are the most numerous, and the first that blur or distance wipes out.
void favour_large(std::vector<Keypoint>& keypoints) {
  for (Keypoint& keypoint : keypoints) keypoint.strength *= std::sqrt(std::sqrt(keypoint.sigma));
}

// Divides each strength by a power of the total strength near it, so that one busy, high-contrast area doesn't take
// every feature. The totals are taken on a coarse grid and interpolated.
void spread_out(std::vector<Keypoint>& keypoints, const Picture& picture, float power) {
  const float cell = std::max(std::sqrt(float(picture.width) * picture.height) / 11, 16.f);
  const int columns = int(picture.width / cell) + 2, rows = int(picture.height / cell) + 2;
  const auto for_corners = [&](const Keypoint& keypoint, auto body) {
    const float x = keypoint.x / cell, y = keypoint.y / cell, right = x - int(x), down = y - int(y);
    const int corner = int(y) * columns + int(x);
    body(corner, (1 - right) * (1 - down)), body(corner + 1, right * (1 - down));
    body(corner + columns, (1 - right) * down), body(corner + columns + 1, right * down);
  };
  std::vector<int64_t> sums(size_t(columns) * rows);  // integers, so that the keypoints' order doesn't matter
  for (const Keypoint& keypoint : keypoints) {
    for_corners(keypoint, [&](int at, float weight) { sums[at] += int64_t(256 * weight * keypoint.strength); });
  }
  double all = 1;
  for (int64_t sum : sums) all += sum;
  std::vector<float> gains(sums.size());
  for (size_t i = 0; i < sums.size(); ++i) gains[i] = std::pow(sums[i] * sums.size() / all + 0.2, -power);
  for (Keypoint& keypoint : keypoints) {
    float gain = 0;
    for_corners(keypoint, [&](int at, float weight) { gain += weight * gains[at]; });
    keypoint.strength *= gain;
  }
}

void keep_strongest(std::vector<Keypoint>& keypoints, size_t count) {
  const auto before = [](const Keypoint& a, const Keypoint& b) {
    return std::tie(b.strength, a.y, a.x, a.sigma) < std::tie(a.strength, b.y, b.x, b.sigma);
  };
  if (keypoints.size() > count) {
    std::nth_element(keypoints.begin(), keypoints.begin() + count, keypoints.end(), before);
    keypoints.resize(count);
  }
  std::sort(keypoints.begin(), keypoints.end(), before);
}

// The first `count` orientations of each picture's regions, which are in the order of the pictures.
std::vector<Region> orient(ScaleSpace& space, const std::vector<Region>& regions, bool adapt_shape, int count) {
  const std::vector<Oriented> oriented = space.orient(regions, adapt_shape);
  std::vector<Region> kept;
  kept.reserve(regions.size());
  int taken = 0;
  for (size_t i = 0; i < regions.size(); ++i) {
    if (i && regions[i].picture != regions[i - 1].picture) taken = 0;
    for (int k = 0; k < oriented[i].count && taken < count; ++k, ++taken) {
      kept.push_back({oriented[i].frames[k], regions[i].picture});
    }
  }
  return kept;
}

void describe_into(ScaleSpace& space, const std::vector<Region>& regions, int dimensions, Features* features) {
  const std::vector<uint8_t> descriptors = space.describe(regions);
  for (size_t begin = 0, end = 0; begin < regions.size(); begin = end) {
    std::vector<Frame> frames;
    const int picture = regions[begin].picture;
    for (; end < regions.size() && regions[end].picture == picture; ++end) frames.push_back(regions[end].frame);
    features[picture].frames = std::move(frames);
    if (descriptors.empty()) continue;  // they stay on the GPU
    features[picture].descriptors.assign(descriptors.data() + begin * dimensions,
                                         descriptors.data() + end * dimensions);
  }
}

void extract_batch(const Picture* pictures, int count, const Options& options, Features* features) {
  ScaleSpace space(pictures, count, options);
  std::vector<std::vector<Keypoint>> keypoints = space.detect();
  std::vector<Region> regions;
  for (int i = 0; i < count; ++i) {
    favour_large(keypoints[i]);
    if (options.spread > 0) spread_out(keypoints[i], pictures[i], options.spread);
    keep_strongest(keypoints[i], options.count);
    for (const Keypoint& k : keypoints[i]) regions.push_back({{k.x, k.y, k.sigma, 0, 0, k.sigma}, i});
  }
  if (options.affine || !options.upright) regions = orient(space, regions, options.affine, options.count);
  describe_into(space, regions, options.dimensions(), features);
}

// Where each batch begins, and the end of the last.
std::vector<int> batch_bounds(const std::vector<Picture>& pictures) {
  constexpr int kMostPictures = 64;
  std::vector<int> bounds{0};
  int64_t pixels = 0;
  for (int end = 1; end <= int(pictures.size()); ++end) {
    pixels += int64_t(pictures[end - 1].width) * pictures[end - 1].height;
    if (pixels >= ScaleSpace::kBatchPixels || end - bounds.back() == kMostPictures || end == int(pictures.size())) {
      bounds.push_back(end), pixels = 0;
    }
  }
  return bounds;
}

}  // namespace

std::vector<Features> extract(const std::vector<Picture>& pictures, const Options& options) {
  std::vector<Features> features(pictures.size());
  const std::vector<int> bounds = batch_bounds(pictures);
  std::vector<char> failed(pictures.size());
  parallel_for(bounds.size() - 1, 1, [&](int64_t batch, int64_t) {
    const int first = bounds[batch], count = bounds[batch + 1] - first;
    try {
      extract_batch(&pictures[first], count, options, &features[first]);
    } catch (const DeviceError&) {
      std::fill_n(&failed[first], count, true);
    }
  });
  // A GPU that had no room for several batches at once gets their pictures one by one. Any other error comes again.
  for (size_t i = 0; i < pictures.size(); ++i) {
    if (!failed[i]) continue;
    check_interrupt();
    try {
      extract_batch(&pictures[i], 1, options, &features[i]);
    } catch (const DeviceError& error) {
      throw DeviceError("on a picture of " + std::to_string(pictures[i].width) + "x" +
                        std::to_string(pictures[i].height) + ": " + error.what());
    }
  }
  return features;
}

Features describe(const Picture& picture, const std::vector<Frame>& frames, bool orient_first, const Options& options) {
  ScaleSpace space(&picture, 1, options);
  std::vector<Region> regions;
  for (const Frame& frame : frames) regions.push_back({frame, 0});
  if (orient_first) regions = orient(space, regions, false, options.count);
  Features features;
  describe_into(space, regions, options.dimensions(), &features);
  return features;
}

}  // namespace insearch::features
