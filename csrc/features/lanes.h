// The CPU's Team for patch.h: plain loops, shaped so that the compiler turns them into SIMD at every level.
#pragma once

#include <cstring>

#include "features/patch.h"

namespace insearch::features {

// The coordinates of a patch's samples, row by row, padded to whole vectors.
template <int Side>
struct SampleTable {
  static constexpr int kCount = ceil_div(Side * Side, 16) * 16;
  alignas(64) float u[kCount] = {}, v[kCount] = {};

  constexpr SampleTable() {
    for (int i = 0; i < Side * Side; ++i) u[i] = centred(i % Side, Side), v[i] = centred(i / Side, Side);
  }
};

using Four = float __attribute__((vector_size(16)));

template <class T>
T load(const float* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// The pixels at four indices, and those to their right. Fetching each pair as one word takes half the loads of a
// gather, and is as fast on processors that have none.
struct Pairs {
  Four left, right;

  Pairs(const float* pixels, const int* index) {
    using Words = double __attribute__((vector_size(16)));
    const Four a = Four(Words{load<double>(pixels + index[0]), load<double>(pixels + index[1])});
    const Four b = Four(Words{load<double>(pixels + index[2]), load<double>(pixels + index[3])});
#ifdef __clang__
    left = __builtin_shufflevector(a, b, 0, 2, 4, 6), right = __builtin_shufflevector(a, b, 1, 3, 5, 7);
#else
    using Order = int __attribute__((vector_size(16)));
    left = __builtin_shuffle(a, b, Order{0, 2, 4, 6}), right = __builtin_shuffle(a, b, Order{1, 3, 5, 7});
#endif
  }
};

struct Lanes {
  template <class Body>
  void each(int count, Body body) const {
#pragma GCC ivdep
#pragma GCC unroll 1
    for (int i = 0; i < count; ++i) body(i);
  }

  template <int Side>
  void sample(const Grid grid, float* patch) const {
    static constexpr SampleTable<Side> table;
    constexpr int kCount = SampleTable<Side>::kCount;
    alignas(64) int index[kCount];
    alignas(64) float right[kCount], down[kCount];
    each(kCount, [&](int i) {
      const Place place = grid.place(table.u[i], table.v[i]);
      index[i] = place.index, right[i] = place.right, down[i] = place.down;
    });
    const float *upper = grid.plane.row(0), *lower = grid.plane.row(1);
    for (int i = 0; i < kCount; i += 4) {
      const Pairs top(upper, index + i), bottom(lower, index + i);
      const Four mixed =
          interpolate(load<Four>(right + i), load<Four>(down + i), top.left, top.right, bottom.left, bottom.right);
      std::memcpy(patch + i, &mixed, sizeof mixed);
    }
  }

  void tally(int count, const int* bins, const int* votes, int* sums) const {
    for (int i = 0; i < count; ++i) sums[bins[i]] += votes[i];
  }
};

}  // namespace insearch::features
