// Resizing RGB pictures for the networks, with the filters that the CPU and kernels/pictures.cu share.
#pragma once

#include <cmath>
#include <cstdint>

#include "common/host_device.h"

namespace insearch::arrays {

// Pillow's BICUBIC, and OpenCV's INTER_AREA (for shrinking) and INTER_LINEAR. Only the result is rounded.
enum class Filter { bicubic, area, linear };

// The source pixels, from `first` to before `end`, that make one pixel along one axis.
struct Taps {
  Filter filter;
  float scale, centre, total = 0;
  int first, end;

  INSEARCH_HD Taps(Filter filter, int at, int from, int to)
      : filter(filter), scale(float(from) / to), centre((at + 0.5f) * scale) {
    const float reach = filter == Filter::bicubic ? 2 * fmaxf(scale, 1) : filter == Filter::area ? scale / 2 : 1;
    first = int(fmaxf(floorf(centre - reach), 0)), end = int(fminf(ceilf(centre + reach), from));
    for (int i = first; i < end; ++i) total += weight(i);
  }

  INSEARCH_HD float weight(int i) const {
    if (filter == Filter::area) return fminf(i + 1, centre + scale / 2) - fmaxf(i, centre - scale / 2);
    const float distance = fabsf(i + 0.5f - centre);
    if (filter == Filter::linear) return fmaxf(1 - distance, 0);
    const float d = distance / fmaxf(scale, 1);  // Keys' kernel, with a = -0.5
    return d < 1 ? (1.5f * d - 2.5f) * d * d + 1 : d < 2 ? ((2.5f - 0.5f * d) * d - 4) * d + 2 : 0;
  }
};

// Interleaved RGB on the host, whose rows lie `stride` bytes apart.
struct HostPicture {
  const uint8_t* pixels;
  int width, height;
  int64_t stride;
};

// `to` is [height][width][3].
void resize_on_host(const HostPicture& from, int width, int height, Filter filter, uint8_t* to);

}  // namespace insearch::arrays
