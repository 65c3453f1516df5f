// Resampling for the networks. A thread makes one pixel. Each kernel follows what the CPU does for the same
// step, roundings included, so that the two differ by a grey level or so.
#include <cmath>

#include "arrays.h"
#include "staging.cuh"

namespace insearch::arrays {
namespace {

// The pixel of this thread, in a batch of pictures of one size.
struct Pixel {
  int x, y;
  int64_t picture;

  __device__ Pixel(int width, int height)
      : x(item() % width), y(item() / width % height), picture(item() / width / height) {}
};

__device__ float to_level(float value) { return fminf(fmaxf(floorf(value + 0.5f), 0), 255); }

__global__ void resize_kernel(int64_t count, const Picture* pictures, int width, int height, Filter filter,
                              uint8_t* to) {
  if (item() >= count) return;
  const Pixel pixel(width, height);
  const Picture from = pictures[pixel.picture];
  const Taps across(filter, pixel.x, from.width, width), down(filter, pixel.y, from.height, height);
  float sums[3] = {};
  for (int y = down.first; y < down.end; ++y) {
    float row[3] = {};
    for (int x = across.first; x < across.end; ++x) {
      const float weight = across.weight(x);
      for (int c = 0; c < 3; ++c) row[c] += weight * from.pixels[(int64_t(y) * from.width + x) * 3 + c];
    }
    for (int c = 0; c < 3; ++c) sums[c] += down.weight(y) * row[c] / across.total;
  }
  for (int c = 0; c < 3; ++c) to[item() * 3 + c] = uint8_t(to_level(sums[c] / down.total));
}

// A cut that reads a part of its picture, in which each block of factor x factor pixels is averaged into one.
struct Warp {
  const uint8_t* corner;
  int stride, factor, columns, rows;
  float scale_x, scale_y, shift_x, shift_y;

  __device__ float block(int column, int row, int c) const {
    constexpr float kBeyond = 128;
    if (column < 0 || row < 0 || column >= columns || row >= rows) return kBeyond;
    int sum = 0;
    for (int y = row * factor; y < (row + 1) * factor; ++y) {
      for (int x = column * factor; x < (column + 1) * factor; ++x) sum += corner[(int64_t(y) * stride + x) * 3 + c];
    }
    return to_level(float(sum) / (factor * factor));
  }
};

Warp warp_of(const Cut& cut, int side) {
  const auto [pixels, width, height] = cut.picture;
  const auto warp = [&](int left, int top, int factor, int columns, int rows) {
    const double middle = (factor - 1) / 2.0;
    const auto scale = cut.scale / double(factor);
    const auto shift = (cut.shift - std::complex<double>(left + middle, top + middle)) / double(factor);
    return Warp{cut.picture.pixels + (int64_t(top) * cut.picture.width + left) * 3,
                cut.picture.width,
                factor,
                columns,
                rows,
                float(scale.real()),
                float(scale.imag()),
                float(shift.real()),
                float(shift.imag())};
  };
  const double factor = std::floor(std::abs(cut.scale) + 0.25);
  if (factor > 1) {
    const std::complex<double> centre = cut.shift + cut.scale * std::complex<double>(side / 2.0, side / 2.0);
    const double reach = (std::abs(cut.scale.real()) + std::abs(cut.scale.imag())) * side / 2;
    const auto within = [](double value, int size) { return int(std::clamp<double>(value, 0, size)); };
    const int left = within(centre.real() - reach - factor, width),
              top = within(centre.imag() - reach - factor, height);
    const int columns = int((within(centre.real() + reach + 2 * factor, width) - left) / factor);
    const int rows = int((within(centre.imag() + reach + 2 * factor, height) - top) / factor);
    if (columns && rows) return warp(left, top, int(factor), columns, rows);
  }
  return warp(0, 0, 1, width, height);
}

__global__ void cut_kernel(int64_t count, const Warp* warps, int side, uint8_t* to) {
  if (item() >= count) return;
  const Pixel pixel(side, side);
  const Warp warp = warps[pixel.picture];
  // Far beyond the picture, all is grey and a coordinate mightn't fit an int.
  const float x = fminf(fmaxf(warp.scale_x * pixel.x - warp.scale_y * pixel.y + warp.shift_x, -1), warp.columns);
  const float y = fminf(fmaxf(warp.scale_y * pixel.x + warp.scale_x * pixel.y + warp.shift_y, -1), warp.rows);
  const int column = int(floorf(x)), row = int(floorf(y));
  const float right = x - column, down = y - row;
  for (int c = 0; c < 3; ++c) {
    const float upper = (1 - right) * warp.block(column, row, c) + right * warp.block(column + 1, row, c);
    const float lower = (1 - right) * warp.block(column, row + 1, c) + right * warp.block(column + 1, row + 1, c);
    to[item() * 3 + c] = uint8_t(to_level((1 - down) * upper + down * lower));
  }
}

__global__ void planes_kernel(int64_t count, const Picture* pictures, Canvas canvas, float* to) {
  if (item() >= count) return;
  const Pixel pixel(canvas.width, canvas.height);
  const Picture from = pictures[pixel.picture];
  const int x = pixel.x - canvas.margin, y = pixel.y - canvas.margin;
  const bool inside = x >= 0 && y >= 0 && x < from.width && y < from.height;
  const int64_t source = (int64_t(y) * from.width + (canvas.mirrored ? from.width - 1 - x : x)) * 3;
  for (int c = 0; c < 3; ++c) {
    const float value = inside ? from.pixels[source + (canvas.bgr ? 2 - c : c)] : 0;
    to[((pixel.picture * 3 + c) * canvas.height + pixel.y) * canvas.width + pixel.x] =
        value / canvas.divisor + canvas.offset;
  }
}

// Runs a kernel on each pixel of a picture of this size for each of `sources`.
template <class Kernel, class Source, class... Args>
void on_pixels(Kernel kernel, const std::vector<Source>& sources, int width, int height, Args... args) {
  Staging staging;
  const DeviceArray<Source> gpu_sources = staging.upload(sources);
  launch_each(kernel, int64_t(sources.size()) * width * height, gpu_sources.data(), args...);
  staging.wait();
}

}  // namespace

void resize(const std::vector<Picture>& pictures, int width, int height, Filter filter, uint8_t* to) {
  on_pixels(resize_kernel, pictures, width, height, width, height, filter, to);
}

void cut_out(const std::vector<Cut>& cuts, int side, uint8_t* to) {
  std::vector<Warp> warps;
  for (const Cut& cut : cuts) warps.push_back(warp_of(cut, side));
  on_pixels(cut_kernel, warps, side, side, side, to);
}

void planes(const std::vector<Picture>& pictures, Canvas canvas, float* to) {
  on_pixels(planes_kernel, pictures, canvas.width, canvas.height, canvas, to);
}

}  // namespace insearch::arrays
