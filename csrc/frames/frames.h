// The work that shot detection does on every frame of a video.
//
// A frame is reduced once to a thumbnail: three planes (Y, U, V) of 48 rows by 64 bytes, whatever its shape. All else
// compares thumbnails in blocks of 8x8, which stay in the first-level cache, so a frame costs far less than decoding
// it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace insearch::frames {

constexpr int thumbnail_width = 64, thumbnail_height = 48;

// Samples of `bits` bits: bytes for 8, and uint16 for more. `stride` is in bytes.
struct Plane {
  const void* data;
  int width, height;
  std::ptrdiff_t stride;
  int bits;
};

// Writes the 8-bit mean of each cell of a width x height grid. Of a tall cell it reads only some rows.
void shrink(const Plane& plane, int width, int height, uint8_t* out);

// The mean squared difference between near pixels, in 8-bit levels, on some rows of the plane. Blur lowers it.
double sharpness(const Plane& plane);

struct Thumbnail {
  uint8_t planes[3][thumbnail_height][thumbnail_width];
};

// The largest difference between two pixels of one plane.
int value_range(const Thumbnail& thumbnail);

// The mean absolute difference in luma.
double difference(const Thumbnail& a, const Thumbnail& b);

// The share of the picture, from 0 to 1, in which `b` shows something that `a` doesn't. A change of exposure, a shift
// of the whole picture and a further shift of each block by up to `reach` pixels don't count, and neither do blocks
// that are flat and alike in both, such as black bars. A result under `least` is only an upper bound.
double change(const Thumbnail& a, const Thumbnail& b, int reach, double least);

// The share of `middle` that is no mixture of `a` and `b`. Each block has its own proportions, as in a wipe, and may
// have moved by up to `reach` pixels in each of the two.
double misfit(const Thumbnail& a, const Thumbnail& middle, const Thumbnail& b, int reach);

}  // namespace insearch::frames
