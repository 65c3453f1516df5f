// What a batch of frames needs to stay on the GPU: memory, copies, resampling, and the coding of tokens.
//
// Pointers are to the GPU's memory unless their name says "host". Each function returns when its work is done, so any
// thread or library may use the result at once. Work overlaps because each host thread has a stream of its own.
#pragma once

#include <complex>
#include <cstdint>
#include <memory>
#include <vector>

#include "pictures/resize.h"

namespace insearch::arrays {

struct Bytes {
  const void* data;
  size_t size;
};

std::shared_ptr<void> allocate(size_t bytes);

// These two lay the parts end to end.
void upload(const std::vector<Bytes>& host_parts, void* to);
void concatenate(const std::vector<Bytes>& parts, void* to);
void download(Bytes from, void* host);

// to[t][i] = from[t][rows[i]], in each of `tables` tables of `height` rows. A negative row is filled with `fill`.
void take(const void* from, int64_t tables, int64_t height, int64_t row_bytes, const std::vector<int32_t>& rows,
          uint8_t fill, void* to);

bool all_finite(const std::vector<Bytes>& floats);

// RGB, with no padding.
struct Picture {
  const uint8_t* pixels;
  int width, height;
};

// `to` is [picture][height][width][3].
void resize(const std::vector<Picture>& pictures, int width, int height, Filter filter, uint8_t* to);

// The arguments of cut_out in alignment.py.
struct Cut {
  Picture picture;
  std::complex<double> scale, shift;
};

// `to` is [cut][side][side][3].
void cut_out(const std::vector<Cut>& cuts, int side, uint8_t* to);

// A network's input. The picture lies `margin` from the top left of a black canvas, and a pixel p becomes
// p / divisor + offset.
struct Canvas {
  int width, height, margin;
  bool bgr, mirrored;
  float divisor, offset;
};

// `to` is [picture][3][height][width].
void planes(const std::vector<Picture>& pictures, Canvas canvas, float* to);

// Each token's direction as `width` bytes: its largest component goes to 128 +- 127, and padding is 128.
void token_bytes(const float* tokens, int64_t count, int depth, int width, uint8_t* to);

// With u = unit(token - 128) and w = unit(u @ projection - shift), `codes` gets w * scale + 128 and `signatures` the
// signs of w. The projection is [depth][128].
void whiten(const uint8_t* tokens, int64_t count, int depth, const float* projection, const float* shift, float scale,
            uint8_t* codes, uint32_t* signatures);

}  // namespace insearch::arrays
