// Local features: a Hessian or Harris-Laplace detector with affine shapes, and RootSIFT.
//
// host/extract.cpp is the policy: batches, and the choice among keypoints. It drives a ScaleSpace, which the CPU
// (scale_space.cpp) and CUDA (kernels/features.cu) each implement with the arithmetic of pyramid.h, keypoint.h and
// patch.h.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace insearch::features {

// Rows of grey or RGB pixels, with no padding.
struct Picture {
  const uint8_t* pixels;
  int width, height, channels;
  bool on_card = false;
};

// The fields of FeatureOptions in features.py.
struct Options {
  bool harris, affine, upright, colour;
  int count;
  float threshold, magnification, spread;
  int64_t enlarge_below;

  int dimensions() const { return colour ? 192 : 128; }
};

// A peak of the detector, in pixels of the picture. Its strength is in grey levels.
struct Keypoint {
  float x, y, sigma, strength;
};

// Maps (u, v) of a feature's own coordinates to (x + a11 u + a12 v, y + a21 u + a22 v) in the picture.
struct Frame {
  float x, y, a11, a12, a21, a22;
};

// A frame in one picture of a batch.
struct Region {
  Frame frame;
  int picture;
};

// A region with its shape adapted, turned to each of its one or two orientations.
struct Oriented {
  Frame frames[2];
  int count;
};

struct Features {
  std::vector<Frame> frames;
  std::vector<uint8_t> descriptors;
};

// The Gaussian pyramids of a batch of pictures, on the module's device. It stays on the thread that made it.
class ScaleSpace {
 public:
  static const int64_t kBatchPixels;  // a batch grows until it has this many

  ScaleSpace(const Picture* pictures, int count, const Options& options);
  ~ScaleSpace();

  std::vector<std::vector<Keypoint>> detect();  // for each picture, in any order
  std::vector<Oriented> orient(const std::vector<Region>& regions, bool adapt_shape);
  std::vector<uint8_t> describe(const std::vector<Region>& regions);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

std::vector<Features> extract(const std::vector<Picture>& pictures, const Options& options);

// Describes the given frames as they are, or with `orient` the first options.count of their orientations.
Features describe(const Picture& picture, const std::vector<Frame>& frames, bool orient, const Options& options);

}  // namespace insearch::features
