// The work on one region: its affine shape (Baumberg, 2000), its orientation and its SIFT descriptor (Lowe, 2004) as
// RootSIFT (Arandjelovic and Zisserman, 2012). Each resamples the region to a small square patch, from the level whose
// blur suits the spacing of the samples, so a region of any size and shape costs the same.
//
// A Team does the work: SIMD lanes on the CPU, a warp on a GPU. Code outside its loops runs alike in every member.
//   team.each(n, body)                 body(i) for each i < n, in any order; all have ended when it returns
//   team.sample<Side>(grid, patch)     patch[i] = the plane, interpolated at the ith of Side x Side places
//   team.tally(n, bins, votes, sums)   sums[bins[i]] += votes[i] for each i < n
// Floats are summed in an order that doesn't depend on the team.
#pragma once

#include "features/pyramid.h"

#if defined(__CUDACC__) || defined(__clang__)
#define INSEARCH_UNROLL _Pragma("unroll")
#else
#define INSEARCH_UNROLL _Pragma("GCC unroll 32")
#endif

namespace insearch::features {

constexpr int kWindow = 16;           // gradients across the patch for shape and orientation
constexpr float kWindowSigma = 3.5f;  // of the Gaussian that weighs them, in samples
constexpr int kPatch = 24;            // gradients across the descriptor's patch
constexpr int kCellSamples = 5;       // gradients across one of the descriptor's 4 x 4 cells
constexpr int kAngles = 64;           // bins of the orientation histogram
constexpr int kReach = 8;             // bins on each side that smooth it
constexpr float kPi = 3.14159265f;

// A team's working memory. A patch has a margin of one sample for its gradients.
struct alignas(64) Workspace {
  float patch[(kPatch + 2) * (kPatch + 2) + 12];
  union {
    float columns[32][kPatch];  // sums down each column of the patch
    struct {
      int bins[kWindow * kWindow], votes[kWindow * kWindow], sums[kAngles];
      float smooth[kAngles];
    } angles;
  };
  float histogram[192];
};

// The top left of the four pixels round a point, and how far the point is towards the others.
struct Place {
  int index;
  float right, down;
};

template <class T>
INSEARCH_HD T interpolate(T right, T down, T top_left, T top_right, T bottom_left, T bottom_right) {
  const T top = top_left + right * (top_right - top_left);
  return top + down * (bottom_left + right * (bottom_right - bottom_left) - top);
}

// The samples of a patch in one plane. Beyond its edge the plane repeats its last pixel.
struct Grid {
  Plane plane;
  Frame frame;  // from samples to the plane's pixels

  // Samples lie `spacing` units of the frame apart, in the level whose scale is nearest to `blur` units.
  INSEARCH_HD Grid(const Pyramid& pyramid, const Frame& f, float spacing, float blur, int channel = 0) {
    const float scale = blur * sqrtf(fabsf(f.a11 * f.a22 - f.a12 * f.a21)) / (kBaseScale * pyramid.pixel_size(0));
    const int step = int(clamp(kSteps * log2f(scale) + 0.5f, 0.f, kSteps * pyramid.octaves - 1.f));
    const float unit = 1 / pyramid.pixel_size(step / kSteps), a = spacing * unit;
    plane = pyramid.plane(step / kSteps, step % kSteps, channel);
    frame = {f.x * unit, f.y * unit, f.a11 * a, f.a12 * a, f.a21 * a, f.a22 * a};
  }

  // The place of the sample that is (u, v) samples from the centre.
  INSEARCH_HD Place place(float u, float v) const {
    const float x = clamp(frame.x + frame.a11 * u + frame.a12 * v, 0.f, plane.width - 1.f);
    const float y = clamp(frame.y + frame.a21 * u + frame.a22 * v, 0.f, plane.height - 1.f);
    const int left = lesser(int(x), plane.width - 2), top = lesser(int(y), plane.height - 2);
    return {top * plane.stride + left, x - left, y - top};
  }
};

// How far sample i of `side` is from their centre.
INSEARCH_HD constexpr float centred(int i, int side) { return i - 0.5f * (side - 1); }

// exp(-t^2 / 2) to within 0.01, in a form that folds to a constant and vectorises.
INSEARCH_HD constexpr float bell(float t) {
  float value = 1 - t * t / 64;
  value *= value, value *= value, value *= value, value *= value;
  return value * value;
}

struct Gradient {
  float x, y;
};

template <int Side>
INSEARCH_HD Gradient gradient(const float* patch, int column, int row) {
  const float* at = patch + (row + 1) * (Side + 2) + column + 1;
  return {at[1] - at[-1], at[Side + 2] - at[-Side - 2]};
}

INSEARCH_HD Frame times(const Frame& f, float b11, float b12, float b21, float b22) {
  return {f.x,
          f.y,
          f.a11 * b11 + f.a12 * b21,
          f.a11 * b12 + f.a12 * b22,
          f.a21 * b11 + f.a22 * b21,
          f.a21 * b12 + f.a22 * b22};
}

// The same ellipse, turned so that its v axis points straight down the picture (Perdoch et al., 2009).
INSEARCH_HD Frame upright(const Frame& f) {
  const float width = sqrtf(f.a11 * f.a11 + f.a12 * f.a12);
  return {f.x, f.y, width, 0, (f.a11 * f.a21 + f.a12 * f.a22) / width, fabsf(f.a11 * f.a22 - f.a12 * f.a21) / width};
}

template <int Count>
INSEARCH_HD float total(const float* values) {
  float sums[4] = {};
  for (int i = 0; i < Count; ++i) sums[i % 4] += values[i];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// Stretches the frame, keeping its area, until the second moments of the gradients in it are the same in every
// direction. No region is dropped: one that would grow too long keeps its last shape.
template <class Team>
INSEARCH_HD Frame adapt_shape(Team team, Workspace& work, const Pyramid& pyramid, Frame frame) {
  constexpr int kIterations = 3;
  constexpr float kSpacing = 0.7f, kBlur = 0.8f, kMaxElongation = 4;
  const float area = frame.a11 * frame.a22 - frame.a12 * frame.a21;
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    team.template sample<kWindow + 2>(Grid(pyramid, frame, kSpacing, kBlur), work.patch);
    team.each(kWindow, [&](int column) {
      float xx = 0, xy = 0, yy = 0;
      INSEARCH_UNROLL
      for (int row = 0; row < kWindow; ++row) {
        const Gradient g = gradient<kWindow>(work.patch, column, row);
        const float weight = bell(centred(row, kWindow) / kWindowSigma);
        xx += weight * g.x * g.x, xy += weight * g.x * g.y, yy += weight * g.y * g.y;
      }
      const float weight = bell(centred(column, kWindow) / kWindowSigma);
      work.columns[0][column] = weight * xx, work.columns[1][column] = weight * xy;
      work.columns[2][column] = weight * yy;
    });
    const float xx = total<kWindow>(work.columns[0]), xy = total<kWindow>(work.columns[1]);
    const float yy = total<kWindow>(work.columns[2]), root = sqrtf(greater(xx * yy - xy * xy, 1e-12f));
    // The inverse square root of the moments, scaled to determinant one.
    const float norm = 1 / sqrtf(root * (xx + yy + 2 * root));
    const Frame next = times(frame, (yy + root) * norm, -xy * norm, -xy * norm, (xx + root) * norm);
    const float squares = next.a11 * next.a11 + next.a12 * next.a12 + next.a21 * next.a21 + next.a22 * next.a22;
    if (!(root > 1e-3f && squares < area * (kMaxElongation + 1 / kMaxElongation))) break;
    frame = next;
    if (xx + yy < 2.01f * root) break;  // this step changed the shape by less than a tenth
  }
  return frame;
}

// The angle of a gradient in turns, from 0 to 1, to within a quarter of a degree.
INSEARCH_HD float turns(const Gradient& g) {
  const float x = fabsf(g.x), y = fabsf(g.y), ratio = lesser(x, y) / (greater(x, y) + 1e-20f);
  float angle = ratio * (0.125f + 0.0435f * (1 - ratio));
  angle = y > x ? 0.25f - angle : angle;
  angle = g.x < 0 ? 0.5f - angle : angle;
  return g.y < 0 ? 1 - angle : angle;
}

// Fills work.angles.smooth with the histogram of the gradients' angles, starting at bin kReach. Votes are integers, so
// their order is free.
template <class Team>
INSEARCH_HD void count_angles(Team team, Workspace& work, const Pyramid& pyramid, const Frame& frame) {
  constexpr float kSpacing = 0.75f, kBlur = 0.85f;
  auto& angles = work.angles;
  team.template sample<kWindow + 2>(Grid(pyramid, frame, kSpacing, kBlur), work.patch);
  team.each(kWindow, [&](int column) {
    const float weight = 4096 * bell(centred(column, kWindow) / kWindowSigma);
    INSEARCH_UNROLL
    for (int row = 0; row < kWindow; ++row) {
      const Gradient g = gradient<kWindow>(work.patch, column, row);
      angles.bins[row * kWindow + column] = int(turns(g) * kAngles + 0.5f) & (kAngles - 1);
      angles.votes[row * kWindow + column] =
          int(sqrtf(g.x * g.x + g.y * g.y) * weight * bell(centred(row, kWindow) / kWindowSigma));
    }
  });
  team.each(kAngles, [&](int bin) { angles.sums[bin] = 0; });
  team.tally(kWindow * kWindow, angles.bins, angles.votes, angles.sums);
  team.each(2 * kAngles, [&](int i) { angles.votes[i] = angles.sums[i & (kAngles - 1)]; });
  team.each(kAngles, [&](int bin) {
    float sum = 0;
    INSEARCH_UNROLL
    for (int i = 0; i <= 2 * kReach; ++i) sum += bell((i - kReach) / 3.f) * angles.votes[bin + i];
    angles.smooth[bin] = sum;
  });
}

// Turns the frame's u axis to the commonest direction of its gradients, and to the next if that is nearly as common.
template <class Team>
INSEARCH_HD Oriented dominant_orientations(Team team, Workspace& work, const Pyramid& pyramid, const Frame& frame) {
  constexpr float kRunnerUp = 0.8f;
  count_angles(team, work, pyramid, frame);
  const auto at = [&](int bin) { return work.angles.smooth[bin & (kAngles - 1)]; };
  int best[2] = {};
  float height[2] = {};
  for (int bin = 0; bin < kAngles; ++bin) {
    const float here = at(bin);
    if (!((here > height[1]) & (here > at(bin - 1)) & (here >= at(bin + 1)))) continue;
    best[1] = bin, height[1] = here;
    if (here > height[0]) best[1] = best[0], height[1] = height[0], best[0] = bin, height[0] = here;
  }
  const auto turned = [&](int bin) {
    const float before = at(bin - 1), after = at(bin + 1);
    const float offset = 0.5f * (after - before) / greater(2 * at(bin) - before - after, 1e-6f);
    const float angle = (bin + kReach + offset) * (2 * kPi / kAngles), c = cosf(angle), s = sinf(angle);
    return times(frame, c, -s, s, c);
  };
  if (height[0] == 0) return {{frame, frame}, 1};
  return {{turned(best[0]), turned(best[1])}, height[1] > kRunnerUp * height[0] ? 2 : 1};
}

template <class Team>
INSEARCH_HD Oriented orient_region(Team team, Workspace& work, const Pyramid& pyramid, Frame frame, bool affine,
                                   bool keep_upright) {
  frame = upright(affine ? adapt_shape(team, work, pyramid, frame) : frame);
  return keep_upright ? Oriented{{frame, frame}, 1} : dominant_orientations(team, work, pyramid, frame);
}

// The share of a row or column of the patch in one of the four cells along it, under SIFT's Gaussian window.
INSEARCH_HD constexpr float cell_weight(int sample, int cell) {
  const float place = centred(sample, kPatch) / kCellSamples, distance = place - centred(cell, 4);
  return greater(1 - greater(distance, -distance), 0.f) * bell(place / 2);
}

// Twice a gradient, as a sum of (1, 0), (1, 1), (0, 1) ... (1, -1) in which only the two nearest to it take part.
// This parallelogram rule is close to SIFT's interpolation of the angle, and takes no angle, root or scattered write.
struct Directions {
  float parts[8];

  INSEARCH_HD explicit Directions(const Gradient& g) {
    const float axes[4] = {fabsf(g.x) + g.x, fabsf(g.y) + g.y, fabsf(g.x) - g.x, fabsf(g.y) - g.y};
    INSEARCH_UNROLL
    for (int i = 0; i < 4; ++i) parts[2 * i + 1] = lesser(axes[i], axes[(i + 1) % 4]);
    INSEARCH_UNROLL
    for (int i = 0; i < 4; ++i) parts[2 * i] = axes[i] - parts[2 * i + 1] - parts[(2 * i + 7) % 8];
  }
};

// Pools the patch's gradients into 4 x 4 cells of 8 directions, and calls put(32 row + 8 column + direction, sum).
// The cells' weights are separable, so rows are pooled first with one lane to a column.
template <class Team, class Put>
INSEARCH_HD void pool_gradients(Team team, Workspace& work, Put put) {
  team.each(kPatch, [&](int column) {
    float sums[32] = {};
    INSEARCH_UNROLL
    for (int row = 0; row < kPatch; ++row) {
      const Directions directions(gradient<kPatch>(work.patch, column, row));
      INSEARCH_UNROLL
      for (int i = 0; i < 32; ++i) {
        const float weight = cell_weight(row, i / 8);
        if (weight > 0) sums[i] += weight * directions.parts[i % 8];
      }
    }
    INSEARCH_UNROLL
    for (int i = 0; i < 32; ++i) work.columns[i][column] = sums[i] * (i % 2 ? 1.41421356f : 1.f);
  });
  team.each(32, [&](int i) {
    INSEARCH_UNROLL
    for (int cell = 0; cell < 4; ++cell) {
      float sum = 0;
      INSEARCH_UNROLL
      for (int column = 0; column < kPatch; ++column) {
        const float weight = cell_weight(column, cell);
        if (weight > 0) sum += weight * work.columns[i][column];
      }
      put(i / 8 * 32 + cell * 8 + i % 8, sum);
    }
  });
}

// Writes 512 times the root of each bin's share. The root tames large bins better alone than after SIFT's cap.
template <int Size, class Team>
INSEARCH_HD void write_root(Team team, Workspace& work, uint8_t* descriptor) {
  team.each(16, [&](int lane) {
    float sum = 0;
    INSEARCH_UNROLL
    for (int i = 0; i < Size; i += 16) sum += work.histogram[i + lane];
    work.columns[0][lane] = sum;
  });
  const float sum = total<16>(work.columns[0]);
  const float gain = sum > 0.2f ? 512 * 512 / sum : 0;  // below that, a flat patch's rounding errors
  team.each(Size, [&](int i) { descriptor[i] = uint8_t(int(lesser(sqrtf(work.histogram[i] * gain) + 0.5f, 255.f))); });
}

// `magnification` is the width of a cell in units of the frame.
// Colour appends 2 x 2 x 8 bins for each opponent channel.
template <class Team>
INSEARCH_HD void describe_region(Team team, Workspace& work, const Pyramid& pyramid, const Frame& frame,
                                 float magnification, uint8_t* descriptor) {
  const float spacing = magnification / kCellSamples;
  for (int channel = 0; channel < pyramid.channels; ++channel) {
    team.template sample<kPatch + 2>(Grid(pyramid, frame, spacing, 0.9f * spacing, channel), work.patch);
    float* cells = channel ? work.patch : work.histogram;
    pool_gradients(team, work, [=](int bin, float sum) { cells[bin] = sum; });
    if (channel == 0) continue;
    team.each(32, [&](int i) {
      const float* quarter = cells + i / 16 * 64 + i / 8 % 2 * 16 + i % 8;
      work.histogram[96 + 32 * channel + i] = (quarter[0] + quarter[8]) + (quarter[32] + quarter[40]);
    });
  }
  pyramid.channels > 1 ? write_root<192>(team, work, descriptor) : write_root<128>(team, work, descriptor);
}

}  // namespace insearch::features
