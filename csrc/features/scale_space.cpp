// The CPU's ScaleSpace. A batch is one picture, whose pyramid lies in memory that the thread keeps for the next.
#include <cstdlib>
#include <utility>

#include "common/parallel.h"
#include "common/simd.h"
#include "features/lanes.h"
#include "features/planes.h"

namespace insearch::features {
namespace {

class Buffer {
 public:
  float* at_least(size_t floats) {
    if (floats > size_) {
      *this = {};
      memory_.reset(static_cast<float*>(std::aligned_alloc(64, floats * sizeof(float))));
      if (!memory_) throw std::bad_alloc();
      size_ = floats;
    }
    return memory_.get();
  }
  size_t bytes() const { return size_ * sizeof(float); }

 private:
  struct Free {
    void operator()(float* memory) const { std::free(memory); }
  };
  std::unique_ptr<float, Free> memory_;
  size_t size_ = 0;
};

// Fresh pages would cost more than the pyramid that is built in them.
constexpr size_t kKeptBytes = 96 << 20;
thread_local Buffer kept;

// Calls body(i, workspace) for each region.
template <class Body>
void for_regions(const std::vector<Region>& regions, Body body) {
  parallel_for(regions.size(), 32, [&](int64_t begin, int64_t end) {
    vectorised([&] {
      Workspace work;
      for (int64_t i = begin; i < end; ++i) body(i, work);
    });
  });
}

}  // namespace

const int64_t ScaleSpace::kBatchPixels = 1;

struct ScaleSpace::State {
  Options options;
  Pyramid pyramid;
  Buffer buffer;
};

ScaleSpace::ScaleSpace(const Picture* picture, int, const Options& options)
    : state_(new State{options, Pyramid(*picture, options), std::exchange(kept, {})}) {
  Pyramid& pyramid = state_->pyramid;
  pyramid.memory = state_->buffer.at_least(pyramid.size);
  for (int channel = 0; channel < pyramid.channels; ++channel) {
    build_pyramid(*picture, pyramid, channel);
  }
}

ScaleSpace::~ScaleSpace() {
  if (state_->buffer.bytes() <= kKeptBytes) kept = std::move(state_->buffer);
}

std::vector<std::vector<Keypoint>> ScaleSpace::detect() {
  const Options& options = state_->options;
  return {find_keypoints(state_->pyramid, options.harris, options.threshold)};
}

std::vector<Oriented> ScaleSpace::orient(const std::vector<Region>& regions, bool adapt_shape) {
  std::vector<Oriented> oriented(regions.size());
  for_regions(regions, [&](int64_t i, Workspace& work) {
    oriented[i] = orient_region(Lanes(), work, state_->pyramid, regions[i].frame, adapt_shape, state_->options.upright);
  });
  return oriented;
}

std::vector<uint8_t> ScaleSpace::describe(const std::vector<Region>& regions) {
  const Options& options = state_->options;
  std::vector<uint8_t> descriptors(regions.size() * options.dimensions());
  for_regions(regions, [&](int64_t i, Workspace& work) {
    describe_region(Lanes(), work, state_->pyramid, regions[i].frame, options.magnification,
                    &descriptors[i * options.dimensions()]);
  });
  return descriptors;
}

}  // namespace insearch::features
