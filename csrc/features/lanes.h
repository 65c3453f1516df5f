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

struct Lanes {
  template <class Body>
  void each(int count, Body body) const {
#pragma GCC ivdep
#pragma GCC unroll 1
    for (int i = 0; i < count; ++i) body(i);
  }

  // Between two vector passes, a scalar one fetches each pair of neighbouring pixels as one word. That takes half the
  // loads of a gather, and is as fast on processors that have none.
  template <int Side>
  void sample(const Grid grid, float* patch) const {
    static constexpr SampleTable<Side> table;
    constexpr int kCount = SampleTable<Side>::kCount;
    alignas(64) int index[kCount];
    alignas(64) float right[kCount], down[kCount], top[2 * kCount], bottom[2 * kCount];
    each(kCount, [&](int i) {
      const Place place = grid.place(table.u[i], table.v[i]);
      index[i] = place.index, right[i] = place.right, down[i] = place.down;
    });
    const float *upper = grid.plane.row(0), *lower = grid.plane.row(1);
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) {
      std::memcpy(top + 2 * i, upper + index[i], 2 * sizeof(float));
      std::memcpy(bottom + 2 * i, lower + index[i], 2 * sizeof(float));
    }
    each(kCount, [&](int i) {
      patch[i] = Place{0, right[i], down[i]}.mix(top[2 * i], top[2 * i + 1], bottom[2 * i], bottom[2 * i + 1]);
    });
  }

  void tally(int count, const int* bins, const int* votes, int* sums) const {
    for (int i = 0; i < count; ++i) sums[bins[i]] += votes[i];
  }
};

}  // namespace insearch::features
