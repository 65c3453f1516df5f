// The CUDA ScaleSpace. Each launch covers a whole batch: blockIdx.y is the picture and blockIdx.x a tile of one of its
// planes, so pictures may differ in size. After detection a warp takes each region. The GPU's share of a frame is
// smaller than the host's (copying, choosing keypoints), so batches run on several threads, each with its own stream.
#include <vector>

#include "features/keypoint.h"
#include "features/patch.h"
#include "staging.cuh"

namespace insearch::features {

// A picture of the batch, with all its pointers on the GPU.
struct Item {
  Picture picture;
  Pyramid pyramid;
  Keypoint* keypoints;
  int* keypoint_count;

  __device__ void add(const Keypoint& keypoint) const { keypoints[atomicAdd(keypoint_count, 1)] = keypoint; }
};

namespace {

constexpr int kThreads = 256;
constexpr int kTileWidth = 64, kTileHeight = 16;
constexpr int kTeams = 4;  // warps, and so regions, in a block

INSEARCH_HD int tile_count(const Pyramid& pyramid, int octave) {
  if (octave >= pyramid.octaves) return 0;
  return ceil_div(pyramid.octave[octave].width, kTileWidth) * ceil_div(pyramid.octave[octave].height, kTileHeight);
}

// This block's part of an octave. A block beyond the end of a small picture has none.
struct Tile {
  const Item& item;
  bool exists;
  int left = 0, top = 0, width = 0, height = 0;

  __device__ Tile(const Item* items, int octave)
      : item(items[blockIdx.y]), exists(int(blockIdx.x) < tile_count(item.pyramid, octave)) {
    if (!exists) return;
    width = item.pyramid.octave[octave].width, height = item.pyramid.octave[octave].height;
    const int across = ceil_div(width, kTileWidth);
    left = blockIdx.x % across * kTileWidth, top = blockIdx.x / across * kTileHeight;
  }

  // Calls body(x, y) for the tile's pixels that lie at least `border` inside the octave.
  template <class Body>
  __device__ void each(int border, Body body) const {
    for (int i = threadIdx.x; i < kTileWidth * kTileHeight; i += kThreads) {
      const int x = left + i % kTileWidth, y = top + i / kTileWidth;
      if (x >= border && y >= border && x < width - border && y < height - border) body(x, y);
    }
  }
};

// A plane of each picture. Harris's spare planes are the channel after the last.
struct PlaneName {
  int octave, level, channel;

  __device__ Plane of(const Item& item) const { return item.pyramid.plane(octave, level, channel); }
};

__global__ void __launch_bounds__(kThreads) load_kernel(const Item* items, PlaneName name) {
  const Tile tile(items, 0);
  const Picture picture = tile.item.picture;
  const Plane to = name.of(tile.item);
  const bool enlarged = tile.item.pyramid.enlarged;
  const ChannelMix mix(name.channel);
  const auto at = [&](int x, int y) {
    const int64_t index = int64_t(min(y, picture.height - 1)) * picture.width + min(x, picture.width - 1);
    return picture.channels == 1 ? mix.of<1>(picture.pixels + index) : mix.of<3>(picture.pixels + 3 * index);
  };
  tile.each(0, [&](int x, int y) {
    const auto between_rows = [&](int column) { return at(column, y / 2) + at(column, (y + 1) / 2); };
    to.row(y)[x] = enlarged ? 0.25f * (between_rows(x / 2) + between_rows((x + 1) / 2)) : at(x, y);
  });
}

// Blurs down the columns into shared memory and then along the rows, keeping every Step-th of each.
template <int Step, int Radius>
__global__ void __launch_bounds__(kThreads)
    blur_kernel(const Item* items, PlaneName from_name, PlaneName to_name, Gaussian gaussian) {
  constexpr int kLine = Step * kTileWidth + 2 * Radius;
  __shared__ float lines[kTileHeight][kLine];
  const Tile tile(items, to_name.octave);
  if (!tile.exists) return;
  const Plane from = from_name.of(tile.item), to = to_name.of(tile.item);
  for (int i = threadIdx.x; i < kTileHeight * kLine; i += kThreads) {
    const int x = clamp(Step * tile.left + i % kLine - Radius, 0, from.width - 1), y = Step * (tile.top + i / kLine);
    lines[i / kLine][i % kLine] = gaussian.apply<Radius>([&](int dy) { return __ldg(from.nearest_row(y + dy) + x); });
  }
  __syncthreads();
  tile.each(0, [&](int x, int y) {
    const float* centre = &lines[y - tile.top][Step * (x - tile.left) + Radius];
    to.row(y)[x] = gaussian.apply<Radius>([&](int dx) { return centre[dx]; });
  });
}

// The responses of a tile at every level live in shared memory only.
__global__ void __launch_bounds__(kThreads) hessian_kernel(const Item* items, int octave, float least) {
  constexpr int kWidth = kTileWidth + 2, kHeight = kTileHeight + 2;
  __shared__ float responses[kLevels][kHeight][kWidth];
  const Tile tile(items, octave);
  if (tile.width <= 2 * kBorder || tile.height <= 2 * kBorder) return;
  for (int level = 0; level < kLevels; ++level) {
    const Plane plane = tile.item.pyramid.plane(octave, level);
    const float gain = response_gain(level);
    for (int i = threadIdx.x; i < kWidth * kHeight; i += kThreads) {
      const float* in = plane.row(clamp(tile.top + i / kWidth - 1, 1, plane.height - 2)) +
                        clamp(tile.left + i % kWidth - 1, 1, plane.width - 2);
      responses[level][i / kWidth][i % kWidth] =
          hessian_response([&](int dx, int dy) { return __ldg(in + dy * plane.stride + dx); }, gain);
    }
  }
  __syncthreads();
  tile.each(kBorder, [&](int x, int y) {
    for (int level = 1; level <= kSteps; ++level) {
      const float* centre = &responses[level][y - tile.top + 1][x - tile.left + 1];
      const auto at = [&](int dx, int dy, int dlevel) { return centre[(dlevel * kHeight + dy) * kWidth + dx]; };
      Keypoint keypoint;
      if (*centre >= least && is_peak(at) &&
          fit_peak(at, {x, y, level, tile.item.pyramid.pixel_size(octave)}, keypoint)) {
        tile.item.add(keypoint);
      }
    }
  });
}

enum class HarrisStep { moments, response, corners };

__global__ void __launch_bounds__(kThreads)
    harris_kernel(const Item* items, int octave, int level, HarrisStep step, float least) {
  const Tile tile(items, octave);
  if (!tile.exists) return;
  const Pyramid& pyramid = tile.item.pyramid;
  const Harris harris(pyramid, octave, level);
  if (step == HarrisStep::moments) return tile.each(0, [&](int x, int y) { harris.put_moments(x, y); });
  if (step == HarrisStep::response) return tile.each(0, [&](int x, int y) { harris.put_response(x, y); });
  tile.each(kBorder, [&](int x, int y) {
    Keypoint keypoint;
    if (harris.find_corner(x, y, least, keypoint)) tile.item.add(keypoint);
  });
}

// The Team of patch.h.
struct Warp {
  template <class Body>
  __device__ void each(int count, Body body) const {
    for (int i = threadIdx.x; i < count; i += kWarp) body(i);
    __syncwarp();
  }

  template <int Side>
  __device__ void sample(const Grid& grid, float* patch) const {
    each(Side * Side, [&](int i) {
      const Place place = grid.place(centred(i % Side, Side), centred(i / Side, Side));
      const float *upper = grid.plane.pixels + place.index, *lower = upper + grid.plane.stride;
      patch[i] = interpolate(place.right, place.down, __ldg(upper), __ldg(upper + 1), __ldg(lower), __ldg(lower + 1));
    });
  }

  __device__ void tally(int count, const int* bins, const int* votes, int* sums) const {
    each(count, [&](int i) { atomicAdd(&sums[bins[i]], votes[i]); });
  }
};

__global__ void __launch_bounds__(kTeams* kWarp) orient_kernel(const Item* items, const Region* regions, size_t count,
                                                               bool affine, bool upright, Oriented* results) {
  __shared__ Workspace work[kTeams];
  const size_t i = size_t(blockIdx.x) * kTeams + threadIdx.y;
  if (i >= count) return;
  const Pyramid& pyramid = items[regions[i].picture].pyramid;
  const Oriented result = orient_region(Warp(), work[threadIdx.y], pyramid, regions[i].frame, affine, upright);
  if (threadIdx.x == 0) results[i] = result;
}

__global__ void __launch_bounds__(kTeams* kWarp)
    describe_kernel(const Item* items, const Region* regions, size_t count, float magnification, int dimensions,
                    uint8_t* results) {
  __shared__ Workspace work[kTeams];
  const size_t i = size_t(blockIdx.x) * kTeams + threadIdx.y;
  if (i >= count) return;
  const Pyramid& pyramid = items[regions[i].picture].pyramid;
  describe_region(Warp(), work[threadIdx.y], pyramid, regions[i].frame, magnification, results + i * dimensions);
}

// To upload.
size_t bytes_of(const Picture& picture) {
  return picture.on_gpu ? 0 : size_t(picture.width) * picture.height * picture.channels;
}

// No two peaks of a level are neighbours.
size_t most_keypoints(const Pyramid& pyramid) {
  size_t count = 0;
  for (int i = 0; i < pyramid.octaves; ++i) {
    count += size_t(kSteps) * (pyramid.octave[i].width / 2) * (pyramid.octave[i].height / 2);
  }
  return count;
}

}  // namespace

const int64_t ScaleSpace::kBatchPixels = 3'000'000;

struct ScaleSpace::State {
  const Options options;
  Staging staging;
  std::vector<Item> items;
  DeviceArray<Item> gpu_items;
  DeviceArray<uint8_t> pixels;
  DeviceArray<float> planes;
  DeviceArray<Keypoint> keypoints;
  DeviceArray<int> keypoint_counts;
  int octaves = 0;

  State(const Picture* pictures, int count, const Options& options) : options(options), keypoint_counts(count) {
    size_t bytes = 0, floats = 0, peaks = 0;
    for (int i = 0; i < count; ++i) {
      const Pyramid pyramid(pictures[i], options);
      items.push_back({pictures[i], pyramid, nullptr, keypoint_counts.data() + i});
      bytes += bytes_of(pictures[i]), floats += pyramid.size, peaks += most_keypoints(pyramid);
      octaves = std::max(octaves, pyramid.octaves);
    }
    pixels = DeviceArray<uint8_t>(bytes), planes = DeviceArray<float>(floats), keypoints = DeviceArray<Keypoint>(peaks);
    for (Item& item : items) {
      bytes -= bytes_of(item.picture), floats -= item.pyramid.size, peaks -= most_keypoints(item.pyramid);
      staging.upload(pixels.data() + bytes, item.picture.pixels, bytes_of(item.picture));
      if (!item.picture.on_gpu) item.picture.pixels = pixels.data() + bytes;
      item.pyramid.memory = planes.data() + floats;
      item.keypoints = keypoints.data() + peaks;
    }
    gpu_items = staging.upload(items);
  }

  template <class Kernel, class... Args>
  void on_tiles(Kernel kernel, int octave, Args... args) const {
    int tiles = 0;
    for (const Item& item : items) tiles = std::max(tiles, tile_count(item.pyramid, octave));
    launch(kernel, dim3(tiles, items.size()), kThreads, 0, gpu_items.data(), args...);
  }

  template <class Result, class Kernel, class... Args>
  DeviceArray<Result> on_regions(Kernel kernel, const std::vector<Region>& regions, int results_each, Args... args) {
    const DeviceArray<Region> gpu_regions = staging.upload(regions);
    DeviceArray<Result> gpu_results(regions.size() * results_each);
    launch(kernel, ceil_div(regions.size(), kTeams), dim3(kWarp, kTeams), 0, gpu_items.data(), gpu_regions.data(),
           regions.size(), args..., gpu_results.data());
    return gpu_results;
  }

  template <class Result>
  std::vector<Result> to_host(const DeviceArray<Result>& gpu_results) {
    std::vector<Result> results(gpu_results.size());
    staging.download(results, gpu_results.data());
    staging.wait();
    return results;
  }

  template <int Step>
  void blur(PlaneName from, PlaneName to, const Gaussian& gaussian) const {
    gaussian.with_radius(
        [&](auto radius) { on_tiles(blur_kernel<Step, decltype(radius)::value>, to.octave, from, to, gaussian); });
  }

  void build(int channel) const {
    on_tiles(load_kernel, 0, PlaneName{0, 1, channel});
    blur<1>({0, 1, channel}, {0, 0, channel}, Gaussian::towards(0, 0));
    for (int octave = 0; octave < octaves; ++octave) {
      if (octave) blur<2>({octave - 1, kSteps - 1, channel}, {octave, 0, channel}, Gaussian::towards(octave, 0));
      for (int level = 1; level < levels_of(channel); ++level) {
        blur<1>({octave, level - 1, channel}, {octave, level, channel}, Gaussian::towards(octave, level));
      }
    }
  }

  void find_corners(int octave, int level, float least) const {
    const int spare = items[0].pyramid.channels;
    on_tiles(harris_kernel, octave, octave, level, HarrisStep::moments, least);
    for (int i = 0; i < 3; ++i) blur<1>({octave, i + 1, spare}, {octave, i, spare}, Gaussian::window(level));
    on_tiles(harris_kernel, octave, octave, level, HarrisStep::response, least);
    on_tiles(harris_kernel, octave, octave, level, HarrisStep::corners, least);
  }
};

ScaleSpace::ScaleSpace(const Picture* pictures, int count, const Options& options)
    : state_(new State(pictures, count, options)) {
  for (int channel = 0; channel < state_->items[0].pyramid.channels; ++channel) state_->build(channel);
}

ScaleSpace::~ScaleSpace() = default;

std::vector<std::vector<Keypoint>> ScaleSpace::detect() {
  State& state = *state_;
  const float least = state.options.threshold * state.options.threshold;
  state.keypoint_counts.fill_bytes(0);
  for (int octave = 0; octave < state.octaves; ++octave) {
    if (state.options.harris) {
      for (int level = 1; level <= kSteps; ++level) state.find_corners(octave, level, least);
    } else {
      state.on_tiles(hessian_kernel, octave, octave, least);
    }
  }
  std::vector<int> counts(state.items.size());
  state.staging.download(counts, state.keypoint_counts.data());
  state.staging.wait();
  std::vector<std::vector<Keypoint>> keypoints(counts.begin(), counts.end());
  for (size_t i = 0; i < counts.size(); ++i) state.staging.download(keypoints[i], state.items[i].keypoints);
  state.staging.wait();
  return keypoints;
}

std::vector<Oriented> ScaleSpace::orient(const std::vector<Region>& regions, bool adapt_shape) {
  return state_->to_host(state_->on_regions<Oriented>(orient_kernel, regions, 1, adapt_shape, state_->options.upright));
}

std::vector<uint8_t> ScaleSpace::describe(const std::vector<Region>& regions) {
  const int dimensions = state_->options.dimensions();
  const DeviceArray<uint8_t> descriptors =
      state_->on_regions<uint8_t>(describe_kernel, regions, dimensions, state_->options.magnification, dimensions);
  if (!state_->items[0].picture.gpu_descriptors) return state_->to_host(descriptors);
  for (size_t begin = 0, end = 0; begin < regions.size(); begin = end) {
    while (end < regions.size() && regions[end].picture == regions[begin].picture) ++end;
    copy_within(state_->items[regions[begin].picture].picture.gpu_descriptors, descriptors.data() + begin * dimensions,
                (end - begin) * dimensions);
  }
  state_->staging.wait();
  return {};
}

}  // namespace insearch::features
