// How far an object extends in a picture, judged by the picture's own tokens.
//
// The nearest matches of an example's tokens cover only the parts that look as they do in the example. The rest of the
// object still looks more like those parts than its surroundings do. So each token is scored by its likeness to the
// matched ones, and the box is the rectangle with the greatest sum (as in Lampert et al., "Beyond sliding windows",
// 2008).
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "common/parallel.h"
#include "common/require.h"
#include "common/simd.h"
#include "tokens/tokens.h"

namespace insearch {
namespace {

// A token counts for the object if it has this share of the best tokens' likeness. Tuned on the labelled boxes.
constexpr float kLeastLikeness = 0.35f;
constexpr size_t kBestTokens = 3;
// How much a token's likeness to the picture's mean token counts against it.
constexpr float kSurroundings = 0.7f;
// Likenesses are multiplied by this and made whole, so that a rectangle's sum doesn't depend on the order of adding.
constexpr float kLevels = 1000;
constexpr int kUnits = 1024;  // of a position, in the longer side

using Vector = std::array<float, kSignatureBits>;

struct Rectangle {
  int left, top, right, bottom;
};

// A picture's tokens, row by row.
struct Grid {
  std::vector<Signature> signatures;
  int rows, columns;
  double across, down;  // the sides of a cell, as fractions of the picture's longer side

  Grid(const Signature* stored, const uint32_t* positions, int size) : signatures(size) {
    std::vector<uint64_t> order(size);  // y has the higher bits of a position
    for (int token = 0; token < size; ++token) order[token] = uint64_t(positions[token] % (1 << 20)) << 32 | token;
    std::sort(order.begin(), order.end());
    for (int at = 0; at < size; ++at) signatures[at] = stored[uint32_t(order[at])];
    const int first = order.front() >> 32, last = order.back() >> 32;
    columns = std::count_if(order.begin(), order.end(), [&](uint64_t key) { return int(key >> 42) == first >> 10; });
    rows = size / columns;
    require(rows * columns == size, "the stored tokens aren't a grid");
    // The centres of the first and the last cell add up to the grid's width and height.
    across = (first % kUnits + last % kUnits + 1.) / columns / kUnits;
    down = (first / kUnits + last / kUnits + 1.) / rows / kUnits;
  }

  // The mean of the signatures within a rectangle, as +-1.
  Vector mean(Rectangle box) const {
    Vector sums{};
    const std::vector<float> shares(columns, 1.f / ((box.right - box.left) * (box.bottom - box.top)));
    for (int row = box.top; row < box.bottom; ++row) {
      add_signs(&signatures[row * columns + box.left], shares.data(), box.right - box.left, sums.data());
    }
    return sums;
  }
};

// Half the product of `wanted` with each signature as +-1, from a table for each nibble.
std::vector<float> products(const std::vector<Signature>& signatures, const Vector& wanted) {
  float tables[kSignatureBits / 4][16] = {};
  for (int bit = 0; bit < kSignatureBits; ++bit) {
    for (int code = 0; code < 16; ++code) tables[bit / 4][code] += wanted[bit] * ((code >> bit % 4 & 1) - 0.5f);
  }
  std::vector<float> sums;
  for (const auto [low, high] : signatures) {
    float sum = 0;
    for (int n = 0; n < 16; ++n) sum += tables[n][low >> 4 * n & 15] + tables[16 + n][high >> 4 * n & 15];
    sums.push_back(sum);
  }
  return sums;
}

// The first rectangle with the greatest sum, by Kadane's scan of every band of rows. It has at least one cell.
Rectangle best_rectangle(const std::vector<int>& values, int rows, int columns) {
  Rectangle best{0, 0, 1, 1};
  int most = values[0];
  std::vector<int> band;
  for (int top = 0; top < rows; ++top) {
    band.assign(columns, 0);
    for (int row = top; row < rows; ++row) {
      for (int column = 0, left = 0, sum = 0; column < columns; ++column) {
        left = sum < 0 ? column : left;
        sum = std::max(sum, 0) + (band[column] += values[row * columns + column]);
        if (sum > most) most = sum, best = {left, top, column + 1, row + 1};
      }
    }
  }
  return best;
}

void find_extent(const Grid& grid, const float* matched, double* box, float* contents) {
  Vector wanted = grid.mean({0, 0, grid.columns, grid.rows});
  for (int bit = 0; bit < kSignatureBits; ++bit) {
    wanted[bit] = matched[bit] - kSurroundings / std::sqrt(float(kSignatureBits)) * wanted[bit];
  }
  const std::vector<float> likeness = products(grid.signatures, wanted);
  std::array<float, kBestTokens> best{};
  std::partial_sort_copy(likeness.begin(), likeness.end(), best.begin(), best.end(), std::greater<>());
  const float least = kLeastLikeness / kBestTokens * std::accumulate(best.begin(), best.end(), 0.f);
  std::vector<int> values(likeness.size());
  for (size_t token = 0; token < values.size(); ++token) values[token] = int((likeness[token] - least) * kLevels);
  const Rectangle found = best_rectangle(values, grid.rows, grid.columns);
  box[0] = found.left * grid.across, box[1] = found.top * grid.down;
  box[2] = found.right * grid.across, box[3] = found.bottom * grid.down;
  std::copy_n(grid.mean(found).data(), kSignatureBits, contents);
}

}  // namespace

void find_extents(const StoredTokens& stored, const float* matched, double* boxes, float* contents) {
  parallel_for(stored.pictures, 8, [&](int64_t begin, int64_t end) {
    vectorised([&] {
      for (int64_t picture = begin; picture < end; ++picture) {
        const int64_t first = stored.starts[picture], row = picture * kSignatureBits;
        const Grid grid(stored.signatures + first, stored.positions + first, stored.starts[picture + 1] - first);
        find_extent(grid, matched + row, boxes + 4 * picture, contents + row);
      }
    });
  });
}

}  // namespace insearch
