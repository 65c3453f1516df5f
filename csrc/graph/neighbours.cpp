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

template <class Visit>
void for_each_bit(uint64_t bits, Visit visit) {
  for (; bits; bits &= bits - 1) visit(__builtin_ctzll(bits));
}

using Eight = float __attribute__((vector_size(32), aligned(4), may_alias));

// The dot products of `a` with kCount vectors, whose loads from memory overlap.
template <int kCount>
void dot_products(const float* a, const float* const* others, int64_t size, float* out) {
  Eight sums[kCount] = {};
  for (int64_t i = 0; i < size; i += Units::kLanes) {
    const Eight* x = reinterpret_cast<const Eight*>(a + i);
#pragma GCC unroll 8
    for (int c = 0; c < kCount; ++c) {
      const Eight* y = reinterpret_cast<const Eight*>(others[c] + i);
      sums[c] += x[0] * y[0];
      sums[c] += x[1] * y[1];
    }
  }
#pragma GCC unroll 8
  for (int c = 0; c < kCount; ++c) {
    const Eight s = sums[c];
    out[c] = ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
  }
}

class Search {
 public:
  Search(const Units& units, int k)
      : units_(units),
        k_(k),
        full_(ceil_div(2 * k + 32, kPanel) * kPanel - 8),  // pruning reads whole panels
        capacity_(ceil_div(full_ + kPanel, kPanel) * kPanel),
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
    RankKey exact_bar = 0;            // set once int16 has failed to tell the row's candidates apart
  };

  Pair* panel(int64_t index) const { return &packed_[index * kPanel * pairs_]; }
  int32_t* products(int64_t row) const { return &candidates_[row * 2 * capacity_]; }
  int32_t* ids(int64_t row) const { return products(row) + capacity_; }

  // Rounds a panel's vectors, opens the rows of those that aren't zero, and returns the longest rounding error.
  float pack(int64_t index) {
    std::vector<int16_t> rounded(units_.stride);
    std::vector<float> errors(units_.stride);
    float longest = 0;
    for (int64_t row = index * kPanel; row < (index + 1) * kPanel; ++row) {
      Pair* out = panel(index) + place_in_panel(row % kPanel, pairs_);
      std::fill(rounded.begin(), rounded.end(), 0);
      if (row < units_.size) {
        const float* unit = units_.row(row);
        int16_t *to = rounded.data(), any = 0;
        float *error = errors.data(), squares;
        for (int64_t i = 0, size = units_.stride; i < size; ++i) {
          any |= to[i] = int16_t(unit[i] * kScale + std::copysign(0.5f, unit[i]));
          error[i] = unit[i] * kScale - to[i];
        }
        dot_products<1>(error, &error, units_.stride, &squares);
        longest = std::max(longest, squares);
        if (any) rows_[row].bar = 0;
      }
      for (int64_t p = 0; p < pairs_; ++p) memcpy(out + p * kStrip, &rounded[2 * p], sizeof(Pair));
    }
    return std::sqrt(longest);
  }

  template <class Lanes>
  void offer(const Tile& tile, int64_t rows, int64_t columns) {
    std::lock_guard lock(locks_[rows]);
    uint64_t reaching[kPanel], hopeful = 0;
    for (int r = 0; r < kPanel; ++r) {
      reaching[r] = Lanes::reaching(tile[r], rows_[rows * kPanel + r].bar);
      hopeful |= uint64_t(reaching[r] != 0) << r;
    }
    for_each_bit(hopeful, [&](int r) {
      const int64_t row = rows * kPanel + r;
      if (rows_[row].exact_bar) reaching[r] = reaching_exactly(row, columns * kPanel, reaching[r]);
      int32_t *values = products(row), *others = ids(row), size = rows_[row].size;
      for_each_bit(reaching[r], [&](int c) { values[size] = tile[r][c], others[size++] = columns * kPanel + c; });
      rows_[row].size = size;
      if (size < full_) return;
      prune<Lanes>(row, k_ + k_ / 8 + 1);
      if (rows_[row].size > (k_ + full_) / 2) prune_exactly(row);
    });
  }

  // Those of a tile's columns that reach the row's exact bar. Their vectors are in cache now, and wouldn't be later.
  uint64_t reaching_exactly(int64_t row, int32_t first, uint64_t columns) const {
    int32_t others[kPanel], size = 0;
    for_each_bit(columns, [&](int c) { others[size++] = first + c; });
    uint64_t kept = 0;
    for_each_exact(row, others, size,
                   [&](RankKey key) { kept |= uint64_t(key >= rows_[row].exact_bar) << (item_of(key) - first); });
    return kept;
  }

  // Finds by bisection a product that from k to `most` candidates reach, and raises the bar to the margins below it.
  template <class Lanes>
  void prune(int64_t row, int most) {
    Row& state = rows_[row];
    int32_t *values = products(row), *others = ids(row);
    const int size = ceil_div(state.size, kPanel) * kPanel;
    std::fill(values + state.size, values + size, kNever);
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
    int kept = 0;
    for (int first = 0; first < size; first += kPanel) {
      for_each_bit(Lanes::reaching(values + first, state.bar),
                   [&](int i) { values[kept] = values[first + i], others[kept++] = others[first + i]; });
    }
    state.size = kept;
  }

  // For candidates that int16 can't tell apart. An exact cosine stands in for a product, since it is within the margin.
  void prune_exactly(int64_t row) {
    thread_local std::vector<RankKey> keys;
    exact_best(row, keys);
    rows_[row].size = keys.size();
    rows_[row].exact_bar = keys.size() == size_t(k_) ? keys.back() : 1;
    for (size_t i = 0; i < keys.size(); ++i) {
      products(row)[i] = score_of(keys[i]) * kOne, ids(row)[i] = item_of(keys[i]);
    }
  }

  // Up to k of a row's candidates, by their exact cosines.
  void exact_best(int64_t row, std::vector<RankKey>& keys) const {
    keys.clear();
    for_each_exact(row, ids(row), rows_[row].size, [&](RankKey key) { keys.push_back(key); });
    sort_keys(keys.data(), keys.size());
    keys.resize(std::min<size_t>(keys.size(), k_));
  }

  // Visits those of the vectors `id` that exist and have a positive cosine with the row's.
  template <class Visit>
  void for_each_exact(int64_t row, const int32_t* id, int size, Visit visit) const {
    constexpr int kCount = 6;
    for (int left = size; left > 0; left -= kCount, id += kCount) {
      const float* others[kCount];
      float cosines[kCount];
      for (int c = 0; c < kCount; ++c) others[c] = units_.row(c < left && id[c] < units_.size ? id[c] : row);
      dot_products<kCount>(units_.row(row), others, units_.stride, cosines);
      for (int c = 0; c < std::min(left, kCount); ++c) {
        if (id[c] < units_.size && cosines[c] > 0) visit(rank_key(std::min(cosines[c], 1.f), id[c]));
      }
    }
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
  with_lanes_of<PortableLanes, struct NeonLanes, struct Avx2Lanes, struct VnniLanes>(body);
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
