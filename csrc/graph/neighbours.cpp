// Exact nearest neighbours on the CPU, by a first pass in int16 and a second in float32.
//
// Rounded to int16, vectors multiply twice as fast as in float32, and no product is off by more than twice the longest
// rounding error. Each 48 x 48 tile of products is computed once, and offered to its rows and to its columns, so no
// n x n matrix exists. A vector keeps the candidates within that margin of its k-th best, and these few are scored
// again exactly. Nothing in the result depends on the order in which threads take the tiles.
#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>
#include <numeric>

#include "common/parallel.h"
#include "graph/buffer.h"
#include "graph/graph.h"
#include "graph/lanes.h"

namespace insearch::graph {
namespace {

constexpr float kScale = 32767;
constexpr double kOne = double(kScale) * kScale;
constexpr int32_t kNever = std::numeric_limits<int32_t>::min(), kClosed = std::numeric_limits<int32_t>::max();
constexpr int kBlock = 4;  // a task multiplies this many panels by as many, which stay in the core's cache

template <class Product>
float sum_over_lanes(int64_t size, Product product) {
  float lanes[Units::kLanes] = {};
  for (int64_t i = 0; i < size; i += Units::kLanes) {
#pragma GCC unroll 1
    for (int j = 0; j < Units::kLanes; ++j) lanes[j] += product(i + j);
  }
  for (int j = 0; j < 8; ++j) lanes[j] += lanes[j + 8];
  for (int j = 0; j < 4; ++j) lanes[j] += lanes[j + 4];
  return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]);
}

class Search {
 public:
  Search(const Units& units, int k)
      : units_(units),
        k_(k),
        full_(2 * k + 32),
        capacity_(ceil_div(full_ + kPanel + kKeepStep, kKeepStep) * kKeepStep),
        pairs_(units.stride / 2),
        panels_(ceil_div(units.size, kPanel)),
        blocks_(ceil_div(panels_, kBlock)),
        packed_(allocate<Pair>(panels_ * kPanel * pairs_)),
        candidates_(allocate<int32_t>(units.size * 2 * capacity_)),
        rows_(panels_ * kPanel),
        locks_(panels_) {
    std::vector<float> errors(panels_);
    parallel_for(panels_, 1, [&](int64_t panel, int64_t) { vectorised([&] { errors[panel] = pack(panel); }); });
    const double error = *std::max_element(errors.begin(), errors.end()) / kScale;
    const double float_error = (pairs_ / 4 + 16) * 0x1p-23;
    margin_ = int32_t(std::min(2 * error + error * error + float_error, 0.25) * kOne);
    for (Row& row : rows_) row.bar = row.bar == kClosed ? kClosed : -margin_;
  }

  int64_t tasks() const { return blocks_ * (blocks_ + 1) / 2; }

  // Tasks go along the diagonals, so those that run together share no rows.
  template <class Lanes>
  void run_task(int64_t task) {
    const int64_t a = task % blocks_, b = (a + task / blocks_) % blocks_;
    alignas(64) Tile tile, transposed;
    for (int64_t i = a * kBlock; i < std::min((a + 1) * kBlock, panels_); ++i) {
      for (int64_t j = a == b ? i : b * kBlock; j < std::min((b + 1) * kBlock, panels_); ++j) {
        Lanes::multiply(panel(i), panel(j), pairs_, tile);
        if (i == j) {
          for (int r = 0; r < kPanel; ++r) tile[r][r] = kNever;
        } else {
          Lanes::transpose(tile, transposed);
          offer<Lanes>(transposed, j, i);
        }
        offer<Lanes>(tile, i, j);
      }
    }
  }

  template <class Lanes>
  void finish(int64_t begin, int64_t end, RankKey* neighbours) {
    std::vector<RankKey> keys;
    for (int64_t row = begin; row < end; ++row) {
      if (rows_[row].size > k_) prune<Lanes>(row, k_);
      exact_best(row, keys);
      keys.resize(k_);
      std::copy(keys.begin(), keys.end(), neighbours + row * k_);
    }
  }

 private:
  struct Row {
    int32_t size = 0, bar = kClosed;  // a product below the bar is no neighbour's
  };

  Pair* panel(int64_t index) const { return &packed_[index * kPanel * pairs_]; }
  int32_t* products(int64_t row) const { return &candidates_[row * 2 * capacity_]; }
  int32_t* ids(int64_t row) const { return products(row) + capacity_; }

  // Rounds a panel's vectors, opens the rows of those that aren't zero, and returns the longest rounding error.
  float pack(int64_t index) {
    std::vector<int16_t> rounded(units_.stride);
    Pair* out = panel(index);
    float longest = 0;
    for (int64_t row = index * kPanel; row < (index + 1) * kPanel; ++row, ++out) {
      std::fill(rounded.begin(), rounded.end(), 0);
      if (row < units_.size) {
        const float* unit = units_.row(row);
        int16_t *to = rounded.data(), any = 0;
        for (int64_t i = 0, size = units_.stride; i < size; ++i) {
          any |= to[i] = int16_t(unit[i] * kScale + std::copysign(0.5f, unit[i]));
        }
        longest = std::max(longest, sum_over_lanes(units_.stride, [=](int64_t i) {
                             const float error = unit[i] * kScale - to[i];
                             return error * error;
                           }));
        if (any) rows_[row].bar = 0;
      }
      for (int64_t p = 0; p < pairs_; ++p) memcpy(out + p * kPanel, &rounded[2 * p], sizeof(Pair));
    }
    return std::sqrt(longest);
  }

  template <class Lanes>
  void offer(const Tile& tile, int64_t rows, int64_t columns) {
    alignas(64) int32_t offered[kPanel];
    std::iota(offered, offered + kPanel, int32_t(columns * kPanel));
    std::lock_guard lock(locks_[rows]);
    int hopeful[kPanel], size = 0;
    for (int r = 0; r < kPanel; ++r) {
      int32_t most = kNever;
#pragma GCC unroll 1
      for (int c = 0; c < kPanel; ++c) most = std::max(most, tile[r][c]);
      hopeful[size] = r;
      size += most >= rows_[rows * kPanel + r].bar;
    }
    for (int i = 0; i < size; ++i) {
      const int64_t row = rows * kPanel + hopeful[i];
      Row& state = rows_[row];
      state.size +=
          Lanes::keep(tile[hopeful[i]], offered, kPanel, state.bar, products(row) + state.size, ids(row) + state.size);
      if (state.size < full_) continue;
      prune<Lanes>(row, k_ + k_ / 8 + 1);
      if (state.size > (k_ + full_) / 2) prune_exactly(row);
    }
  }

  // Finds by bisection a product that from k to `most` candidates reach, and raises the bar to the margins below it.
  template <class Lanes>
  void prune(int64_t row, int most) {
    Row& state = rows_[row];
    int32_t* values = products(row);
    const int size = ceil_div(state.size, kKeepStep) * kKeepStep;
    std::fill_n(values + state.size, kKeepStep, kNever);
    int32_t low = state.bar, high = low;
    for (int i = 0; i < size; ++i) high = std::max(high, values[i]);
    for (int reaching = state.size; reaching > most && high - low > margin_ / 4;) {
      const int32_t middle = low + (high - low + 1) / 2;
      int count = 0;
      for (int i = 0; i < size; ++i) count += values[i] >= middle;
      const int32_t enough = -(count >= k_);
      low += (middle - low) & enough, reaching += (count - reaching) & enough, high += (middle - 1 - high) & ~enough;
    }
    state.bar = std::max(state.bar, low - 2 * margin_);
    state.size = Lanes::keep(values, ids(row), size, state.bar, values, ids(row));
  }

  // For candidates that int16 can't tell apart. An exact cosine stands in for a product, since it is within the margin.
  void prune_exactly(int64_t row) {
    thread_local std::vector<RankKey> keys;
    exact_best(row, keys);
    rows_[row].size = keys.size();
    for (size_t i = 0; i < keys.size(); ++i)
      products(row)[i] = score_of(keys[i]) * kOne, ids(row)[i] = item_of(keys[i]);
  }

  // Up to k of a row's candidates, by their exact cosines.
  void exact_best(int64_t row, std::vector<RankKey>& keys) const {
    keys.clear();
    const float* a = units_.row(row);
    for (const int32_t *id = ids(row), *end = id + rows_[row].size; id < end; ++id) {
      if (*id >= units_.size) continue;
      const float* b = units_.row(*id);
      const float cosine = sum_over_lanes(units_.stride, [=](int64_t i) { return a[i] * b[i]; });
      if (cosine > 0) keys.push_back(rank_key(std::min(cosine, 1.f), *id));
    }
    if (keys.size() <= size_t(k_)) return;
    std::nth_element(keys.begin(), keys.begin() + k_, keys.end(), std::greater<>());
    keys.resize(k_);
  }

  const Units units_;
  const int k_, full_, capacity_;  // a row is pruned when it has `full_` candidates
  const int64_t pairs_, panels_, blocks_;
  const Buffer<Pair> packed_;
  const Buffer<int32_t> candidates_;  // [row][products, ids][capacity]
  std::vector<Row> rows_;
  std::vector<std::mutex> locks_;  // of each panel's rows
  int32_t margin_;                 // the most that a product is off
};

// Calls body(lanes), compiled for the current instruction set.
template <class Body>
void with_lanes(Body body) {
#if defined(__x86_64__)
  auto vnni = [&] { body(VnniLanes()); };
  auto avx2 = [&] { body(Avx2Lanes()); };
  if (simd_level() == Simd::vnni) return run_vnni(vnni);
  if (simd_level() == Simd::avx2) return run_avx2(avx2);
#elif defined(__aarch64__)
  if (simd_level() == Simd::neon) return body(NeonLanes());
#endif
  body(PortableLanes());
}

}  // namespace

void find_neighbours(const Units& units, int64_t k, RankKey* neighbours) {
  Search search(units, k);
  parallel_for(search.tasks(), 1,
               [&](int64_t task, int64_t) { with_lanes([&](auto lanes) { search.run_task<decltype(lanes)>(task); }); });
  parallel_for(units.size, 32, [&](int64_t begin, int64_t end) {
    with_lanes([&](auto lanes) { search.finish<decltype(lanes)>(begin, end, neighbours); });
  });
}

}  // namespace insearch::graph
