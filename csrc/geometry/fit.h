// Weighted least-squares fits of a plane-to-plane map.
#pragma once

#include <array>
#include <cmath>

namespace insearch {

using Homography = std::array<float, 9>;

// Solves the symmetric system whose upper triangle is in a[:, :N], into a[:, N]. False if it isn't positive definite.
template <int N>
bool solve(double (&a)[N][N + 1]) {
  for (int i = 0; i < N; ++i) {
    if (!(a[i][i] > 1e-12)) return false;
    for (int row = i + 1; row < N; ++row) {
      const double factor = a[i][row] / a[i][i];
      for (int column = row; column <= N; ++column) a[row][column] -= factor * a[i][column];
    }
  }
  for (int i = N - 1; i >= 0; --i) {
    for (int column = i + 1; column < N; ++column) a[i][N] -= a[i][column] * a[column][N];
    a[i][N] /= a[i][i];
  }
  return true;
}

struct PointPair {
  float x, y, u, v, weight;
};

// Fits (x, y) -> (u, v) with both sets centred and scaled. `stiffness` and `flatness` are the weights, relative to the
// points', that pull the map towards a similarity and away from perspective; they steady a fit to few points.
inline bool fit_homography(const PointPair* pairs, int count, double stiffness, double flatness, Homography& result) {
  double total = 0, cx = 0, cy = 0, cu = 0, cv = 0, from = 0, to = 0;
  for (const PointPair* p = pairs; p < pairs + count; ++p) {
    total += p->weight, cx += p->weight * p->x, cy += p->weight * p->y, cu += p->weight * p->u, cv += p->weight * p->v;
  }
  if (!(total > 0)) return false;
  cx /= total, cy /= total, cu /= total, cv /= total;
  for (const PointPair* p = pairs; p < pairs + count; ++p) {
    from += p->weight * ((p->x - cx) * (p->x - cx) + (p->y - cy) * (p->y - cy));
    to += p->weight * ((p->u - cu) * (p->u - cu) + (p->v - cv) * (p->v - cv));
  }
  if (from < total || to < total) return false;
  from = std::sqrt(total / from), to = std::sqrt(total / to);

  // The normal equations are made of the moments of (x, y, 1) under four weightings: 1, u, v and u^2 + v^2.
  double moments[6][4] = {};
  for (const PointPair* p = pairs; p < pairs + count; ++p) {
    const double x = (p->x - cx) * from, y = (p->y - cy) * from, u = (p->u - cu) * to, v = (p->v - cv) * to;
    const double w = p->weight / total, by[4] = {w, w * u, w * v, w * (u * u + v * v)};
    const double terms[6] = {x * x, x * y, x, y * y, y, 1};
    for (int i = 0; i < 6; ++i) {
      for (int k = 0; k < 4; ++k) moments[i][k] += terms[i] * by[k];
    }
  }
  constexpr int kTerm[3][3] = {{0, 1, 2}, {1, 3, 4}, {2, 4, 5}};
  double a[8][9] = {};
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j) {
      const double* m = moments[kTerm[i][j]];
      const double sign = j < 2 ? -1 : 1;
      a[i][j] = a[3 + i][3 + j] = m[0];
      a[i][6 + j] = sign * m[1], a[3 + i][6 + j] = sign * m[2];
      if (i < 2) a[6 + i][6 + j] = -sign * m[3];
    }
  }
  for (int i : {0, 1, 3, 4}) a[i][i] += stiffness;
  a[0][4] -= stiffness, a[1][3] += stiffness;
  a[6][6] += flatness, a[7][7] += flatness;
  if (!solve(a)) return false;

  for (int j = 0; j < 2; ++j) {
    result[6 + j] = a[6 + j][8] * from;
    result[j] = a[j][8] * from / to + cu * result[6 + j];
    result[3 + j] = a[3 + j][8] * from / to + cv * result[6 + j];
  }
  result[8] = 1 - result[6] * cx - result[7] * cy;
  result[2] = a[2][8] / to + cu - result[0] * cx - result[1] * cy;
  result[5] = a[5][8] / to + cv - result[3] * cx - result[4] * cy;
  return true;
}

}  // namespace insearch
