// Grows the randomized k-d trees.
//
// A split starts as Silpa-Anan and Hartley's does, across an axis drawn from the five of greatest variance in a sample
// of the node's codes. A few steps of 2-means then tilt the plane to follow the data, and it slides to the nearest
// place where both sides hold whole subtrees. The arithmetic is in integers, and a node's random numbers depend only on
// the seed and its place, so the trees don't depend on the number of threads or the instruction set.
#include <algorithm>
#include <array>
#include <numeric>
#include <random>

#include "common/parallel.h"
#include "vocabulary/tiles.h"
#include "vocabulary/training.h"
#include "vocabulary/vectors.h"

namespace insearch::vocabulary {
namespace {

constexpr int kSample = 256;
constexpr int kTopAxes = 5;
constexpr int kTilts = 4;

using Sums = std::array<int, kMaxCodeDims>;

struct Run {
  int64_t begin, size;
};

struct Plane {
  std::array<int16_t, kMaxCodeDims> normal{};
  int offset = 0;

  int height(const int8_t* code, int dims) const {
    int sum = 0;
    for (int j = 0; j < dims; ++j) sum += normal[j] * code[j];
    return sum;
  }
};

class Grower {
 public:
  Grower(const int8_t* codes, int dims, int32_t* words, uint64_t seed)
      : codes_(codes), dims_(dims), words_(words), seed_(seed) {}

  // Splits each run, and its parts in turn, until all are `unit` long.
  void split_down_to(std::vector<Run>& runs, int64_t unit) const {
    std::vector<Run> done;
    while (!runs.empty()) {
      const auto whole = std::stable_partition(runs.begin(), runs.end(), [&](Run run) { return run.size > unit; });
      done.insert(done.end(), whole, runs.end());
      std::vector<Run> parts(2 * (whole - runs.begin()));
      parallel_for(parts.size() / 2, parts.size() / 512, [&](int64_t begin, int64_t end) {
        vectorised([&] {
          for (int64_t i = begin; i < end; ++i) {
            const int64_t lower = split(runs[i], unit);
            parts[2 * i] = {runs[i].begin, lower};
            parts[2 * i + 1] = {runs[i].begin + lower, runs[i].size - lower};
          }
        });
      });
      runs = std::move(parts);
    }
    runs = std::move(done);
  }

  // Writes the mean of a run's codes.
  void mean(Run run, int8_t* code) const {
    Sums sums{};
    for (int64_t node = run.begin; node < run.begin + run.size; ++node) add(code_at(node), sums);
    for (int j = 0; j < dims_; ++j) code[j] = int(rintf(float(sums[j]) / float(run.size)));
  }

  const int8_t* code_at(int64_t node) const { return codes_ + size_t(words_[node]) * dims_; }

 private:
  using Sample = std::vector<const int8_t*>;

  void add(const int8_t* __restrict code, Sums& sums) const {
    for (int j = 0, dims = dims_; j < dims; ++j) sums[j] += code[j];
  }

  Plane across_an_axis(const Sample& sample, const Sums& total, std::minstd_rand& random) const {
    const int size = sample.size(), dims = dims_;
    Sums squares{}, axes{};
    for (const int8_t* code : sample) {
      for (int j = 0; j < dims; ++j) squares[j] += code[j] * code[j];
    }
    auto rank = [&](int j) { return std::pair(int64_t(total[j]) * total[j] - int64_t(size) * squares[j], j); };
    std::iota(axes.begin(), axes.begin() + dims, 0);
    const auto axis = axes.begin() + random() % kTopAxes;
    std::nth_element(axes.begin(), axis, axes.begin() + dims, [&](int a, int b) { return rank(a) < rank(b); });
    Plane plane;
    plane.normal[*axis] = size;
    plane.offset = total[*axis];
    return plane;
  }

  // One step of 2-means: the plane moves to halfway between the means of its two sides.
  void tilt(Plane& plane, const Sample& sample, const Sums& total) const {
    Sums lower{};
    int below = 0;
    Sample under(sample.size());
    for (const int8_t* code : sample) under[below] = code, below += plane.height(code, dims_) < plane.offset;
    for (int i = 0; i < below; ++i) add(under[i], lower);
    const int above = sample.size() - below;
    if (below == 0 || above == 0) return;
    constexpr float kFraction = 16;
    int offset = 0;
    for (int j = 0; j < dims_; ++j) {
      const int low = int(kFraction * lower[j] / below), high = int(kFraction * (total[j] - lower[j]) / above);
      plane.normal[j] = high - low;
      offset += (high - low) * (high + low);
    }
    plane.offset = offset / int(2 * kFraction);
  }

  Plane choose_plane(Run run) const {
    std::minstd_rand random(
        ((seed_ * 0x9e3779b97f4a7c15 + run.begin) * 0x9e3779b97f4a7c15 + run.size) * 0x9e3779b97f4a7c15 >> 33);
    Sample sample(std::min<int64_t>(run.size, kSample));
    Sums total{};
    const int64_t stride = run.size / sample.size();
    for (size_t i = 0; i < sample.size(); ++i) {
      sample[i] = code_at(run.begin + i * run.size / sample.size() + (stride > 1 ? random() % stride : 0));
      prefetch(sample[i], dims_);
    }
    for (const int8_t* code : sample) add(code, total);
    Plane plane = across_an_axis(sample, total, random);
    for (int step = 0; step < kTilts; ++step) tilt(plane, sample, total);
    return plane;
  }

  // Puts the words under a plane first, keeping their order, and returns how many they are: a multiple of `unit`.
  int64_t split(Run run, int64_t unit) const {
    constexpr int kAhead = 16;
    const Plane plane = choose_plane(run);
    std::vector<int64_t> keys(run.size);
    int64_t below = 0;
    for (int64_t i = 0; i < run.size; ++i) {
      if (i + kAhead < run.size) prefetch(code_at(run.begin + i + kAhead), dims_);
      const int height = plane.height(code_at(run.begin + i), dims_);
      below += height < plane.offset;
      keys[i] = height * (int64_t(1) << 32) + i;
    }
    const int64_t units = run.size / unit, fewest = std::max<int64_t>(units / 8, 1);
    const int64_t lower = std::clamp((below + unit / 2) / unit, fewest, units - fewest) * unit;
    std::vector<int64_t> ranked = keys;
    std::nth_element(ranked.begin(), ranked.begin() + lower, ranked.end());
    const std::vector<int32_t> words(words_ + run.begin, words_ + run.begin + run.size);
    for (int64_t i = 0, low = run.begin, high = run.begin + lower; i < run.size; ++i) {
      const bool under = keys[i] < ranked[lower];
      words_[under ? low : high] = words[i];
      low += under, high += !under;
    }
    return lower;
  }

  const int8_t* codes_;
  int dims_;
  int32_t* words_;
  uint64_t seed_;
};

std::vector<int8_t> encode_all(Rows rows, const Encoder& encoder) {
  std::vector<int8_t> codes(rows.count * encoder.code_dims);
  parallel_for(rows.count, 1024, [&](int64_t begin, int64_t end) {
    with_isa([&](auto isa) {
      for (int64_t i = begin; i < end; ++i) encode<decltype(isa)>(encoder, rows, i, &codes[i * encoder.code_dims]);
    });
  });
  return codes;
}

// Writes the tiles of a level whose `nodes` nodes each cover `span` of the last level's.
void write_level(const Grower& grower, int64_t nodes, int64_t span, int dims, int8_t* codes, uint16_t* biases) {
  parallel_for(ceil_div(nodes, kTile) * kTile, ceil_div(4096, span), [&](int64_t begin, int64_t end) {
    vectorised([&] {
      for (int64_t node = begin; node < end; ++node) {
        int8_t code[kMaxCodeDims] = {};
        if (node < nodes) grower.mean({node * span, span}, code);
        if (span == 1 && node + 8 < nodes) prefetch(grower.code_at(node + 8), dims);
        biases[node] = limit_length(code, dims) / 2 + kCodeShift * std::accumulate(code, code + dims, 0);
        int8_t* column = codes + node / kTile * kTile * dims + node % kTile * 4;
        for (int d = 0; d < dims; d += 4) std::memcpy(column + d * kTile, code + d, 4);
      }
    });
  });
}

}  // namespace

void grow_forest(Rows centroids, const Encoder& encoder, const std::vector<int>& fanouts, int trees, uint64_t seed,
                 int8_t* codes, uint16_t* biases, int32_t* words) {
  const int64_t size = std::accumulate(fanouts.begin(), fanouts.end(), int64_t(1), std::multiplies()) / trees;
  std::vector<Run> runs;
  for (int tree = 0; tree < trees; ++tree) {
    runs.push_back({tree * size, size});
    for (int64_t node = tree * size; node < (tree + 1) * size; ++node) words[node] = node % centroids.count;
  }
  const std::vector<int8_t> word_codes = encode_all(centroids, encoder);
  const Grower grower(word_codes.data(), encoder.code_dims, words, seed);
  int64_t nodes = 1;
  for (int fanout : fanouts) {
    nodes *= fanout;
    if (nodes < size * trees) grower.split_down_to(runs, size * trees / nodes);
    write_level(grower, nodes, size * trees / nodes, encoder.code_dims, codes, biases);
    const int64_t padded = ceil_div(nodes, kTile) * kTile;
    codes += padded * encoder.code_dims, biases += padded;
  }
}

}  // namespace insearch::vocabulary
