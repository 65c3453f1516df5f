// Local features: a Hessian or Harris-Laplace detector with affine shapes, and RootSIFT.
//
// host/extract.cpp is the policy: batches, and the choice among keypoints. It drives a ScaleSpace, which the CPU
// (scale_space.cpp) and CUDA (kernels/features.cu) each implement with the arithmetic of pyramid.h, keypoint.h and
// patch.h.
//
// The scale space has three levels an octave, from scale 1.2. Ordinary frames aren't enlarged: Sobel's second
// derivatives give no false blobs on diagonal edges, so the finest levels are usable. Keypoints are the peaks of the
// Hessian's determinant over place and scale, with saddles at half weight and ridges dropped. They are chosen by their
// contrast times the fourth root of their scale, divided by their neighbourhood's total to the power `spread`. An
// affine shape takes up to three of Baumberg's iterations, to an elongation of at most 4. It wins from about a twofold
// foreshortening, and loses a little below that. Devices differ only by rounding, which now and then swaps a feature.
//
// A frame (x, y, a11, a12, a21, a22) maps a point (u, v) of the feature to (x, y) + A (u, v), with y pointing down. det
// A is positive, and its root is the detection scale. An upright frame has a12 = 0; otherwise u points along the
// dominant gradient. A region with a second direction that is 80% as strong gives two features in a row.
//
// A descriptor is 512 times the root of a histogram that sums to one, clipped at 255. A flat region gives zeros. Its
// bins, with columns following u and rows following v, are:
//     32 * row + 8 * column + k         luma gradients that point 45 * k degrees from u towards v
//     128 + 16 * row + 8 * column + k   colour only: the same for (R - G) / 2, in 2 x 2 cells
//     160 + 16 * row + 8 * column + k   colour only: the same for (R + G - 2 B) / 4
// Reversing the contrast of an upright feature moves bin i to i ^ 4. An oriented frame turns by half a turn instead, so
// its luma bin i moves to i ^ 120.
//
// A picture takes 27 bytes a pixel, 80 with colour, 27 more with Harris, and 19 more on a GPU. A thread keeps up to 96
// MB for its next picture. On a GPU, batches of 3 megapixels run on separate streams, and the host's cores set the
// pace.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace insearch::features {

// Rows of grey or RGB pixels, with no padding.
struct Picture {
  const uint8_t* pixels;
  int width, height, channels;
  bool on_gpu = false;
  uint8_t* gpu_descriptors = nullptr;  // if set for a whole batch, its descriptors go here and not into `Features`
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
