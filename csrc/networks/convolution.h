// Networks of separable convolutions, as YuNet and SFace are. A pixel's channels lie together.
//
// Their layers do so little with each value that memory sets the pace. So a map's rows are made only when the next
// step asks for them, and a large map with one reader keeps just its last few, in the cache.
#pragma once

#include "networks/multiply.h"

namespace insearch::networks {
namespace {

constexpr int kKeptRows = 4;            // a window's three, rounded up to a power of two
constexpr int64_t kSmallMap = 1 << 17;  // floats; smaller maps are made whole, so that weights serve more pixels
constexpr int kPixels = 96;             // multiplied at once

KERNEL inline Floats activated(Floats x, Floats slopes) { return greater(x, Floats{}) + slopes * lesser(x, Floats{}); }

class Maps {
 public:
  Maps(const std::vector<Step>& steps, const std::vector<Shape>& shapes, const uint8_t* picture, float* const* outputs)
      : steps_(steps), shapes_(shapes), picture_(picture), maps_(shapes.size()) {
    std::vector<int> readers(shapes.size());
    for (const Step& step : steps) {
      readers[step.input] += step.operation == Operation::dense ? 2 : 1;  // which reads all rows at once
      ++readers[step.coarser];
    }
    std::vector<int64_t> starts{0};
    int64_t longest = 0;
    for (size_t k = 0; k < shapes.size(); ++k) {
      maps_[k].whole = k > 0 && (outputs[k] || readers[k] > 1 || shapes[k].size() <= kSmallMap);
      const int64_t size = outputs[k] ? 0 : maps_[k].whole ? shapes[k].size() : kKeptRows * shapes[k].row();
      starts.push_back(starts.back() + (size / kStrip + 2) * kStrip);
      longest = std::max(longest, shapes[k].row());
    }
    thread_local Scratch<float> memory, zeros, windows;
    float* start = memory.hold(starts.back());
    for (size_t k = 0; k < shapes.size(); ++k) maps_[k].values = outputs[k] ? outputs[k] : start + starts[k];
    zeros_ = zeros.hold(longest);
    windows_ = windows.hold(27 * int64_t(shapes[0].width));
  }

  // Makes the map up to row y, and returns that row. Those beyond the edges are zero.
  KERNEL const float* row(int number, int y) {
    if (y < 0 || y >= shapes_[number].height) return zeros_;
    Map& map = maps_[number];
    const auto place = [&](int at) { return map.values + (map.whole ? at : at % kKeptRows) * shapes_[number].row(); };
    while (map.made <= y) map.made += make(number, map.made, place(map.made));
    return place(y);
  }

 private:
  struct Map {
    float* values = nullptr;
    bool whole = false;
    int made = 0;
  };

  // Makes one or more rows from y on, and returns how many.
  KERNEL int make(int number, int y, float* out) {
    const Shape shape = shapes_[number];
    if (number == 0) return centred(picture_ + y * shape.row(), shape.row(), steps_[0].centre, out), 1;
    const Step& step = steps_[number - 1];
    switch (step.operation) {
      case Operation::stem:
        return linear(step, windows(step, y, shape.width), shape.width, out), 1;
      case Operation::depthwise:
        return (step.stride == 1 ? depthwise<1>(step, y, shape, out) : depthwise<2>(step, y, shape, out)), 1;
      case Operation::pool:
        return pool(step, y, shape, out), 1;
      case Operation::merge:
        return merge(step, y, shape, out), 1;
      default:
        const bool at_once = maps_[number].whole && maps_[step.input].whole;
        if (at_once) row(step.input, shapes_[step.input].height - 1);
        const int rows = at_once ? shape.height : 1;
        return linear(step, row(step.input, y), rows * shape.width, out), rows;
    }
  }

  KERNEL static void centred(const uint8_t* bytes, int64_t count, float centre, float* out) {
    for (int64_t at = 0; at < count; ++at) out[at] = bytes[at] - centre;
  }

  KERNEL static void linear(const Step& step, const float* values, int pixels, float* out) {
    const float* slopes = step.slopes;
    if (!slopes) return linear(step.layer, values, pixels, out, [=](int, Floats result) KERNEL { return result; });
    linear(step.layer, values, pixels, out,
           [=](int column, Floats result) KERNEL { return activated(result, load(slopes + column)); });
  }

  template <class Activation>
  KERNEL static void linear(const Linear& layer, const float* values, int pixels, float* out, Activation activation) {
    const int64_t inputs = layer.inputs(), outputs = layer.outputs;
    for (; pixels > 0; pixels -= kPixels, values += kPixels * inputs, out += kPixels * outputs) {
      const auto finish = [=](int pixel, int column, Floats result)
                              KERNEL { store(out + pixel * outputs + column, activation(column, result)); };
      const int count = std::min(pixels, kPixels);
      if (layer.is_int8()) {
        apply(layer, quantise_rows(values, count, inputs), finish);
      } else {
        apply(layer, Rows<float>{values, count, int(inputs)}, finish);
      }
    }
  }

  // The 27 values of each window of the picture, for one row of the stem's result.
  KERNEL const float* windows(const Step& step, int y, int count) {
    const int width = shapes_[0].width, stride = step.stride;
    for (int k = 0; k < 3; ++k) {
      const float* values = row(0, y * stride + k - 1);
      float* out = windows_ + 9 * k;
      for (int x = 0; x < count * stride; x += stride, out += 27) {
        if (x > 0 && x + 1 < width) {
          std::memcpy(out, values + 3 * x - 3, 9 * sizeof(float));
        } else {
          for (int at = 3 * x - 3; at < 3 * x + 6; ++at)
            out[at - 3 * x + 3] = at >= 0 && at < 3 * width ? values[at] : 0;
        }
      }
    }
    return windows_;
  }

  // Each column of the input is loaded once, and adds to the results whose windows hold it.
  template <int kStride>
  KERNEL void depthwise(const Step& step, int y, Shape shape, float* out) {
    const float* rows[3];
    for (int k = 0; k < 3; ++k) rows[k] = row(step.input, y * kStride + k - 1);
    const int64_t channels = shape.channels, width = shapes_[step.input].width;
    for (int channel = 0; channel < channels; channel += kLanes) {
      const float* packed =
          static_cast<const float*>(step.layer.weights) + channel / kStrip * 9 * kStrip + channel % kStrip;
      Floats weights[9];
      for (int k = 0; k < 9; ++k) weights[k] = load(packed + k * kStrip);
      const Floats bias = load(step.layer.bias + channel),
                   slopes = step.slopes ? load(step.slopes + channel) : all(1.f);
      // What column x adds to the window in which it is the left, the middle and the right one.
      const auto shares = [&](int64_t x, Floats& left, Floats& middle, Floats& right) KERNEL {
        for (int k = 0; k < 3; ++k) {
          const Floats values = load(rows[k] + x * channels + channel);
          left += values * weights[3 * k], middle += values * weights[3 * k + 1], right += values * weights[3 * k + 2];
        }
      };
      Floats before = bias, here = bias, after = bias, unused = {};
      for (int64_t x = 0; x < width; x += kStride) {
        if (kStride == 1) {
          shares(x, after, here, before);
          if (x > 0) store(out + (x - 1) * channels + channel, activated(before, slopes));
          before = here;
        } else {
          shares(x, unused, here, unused);
          if (x + 1 < width) shares(x + 1, after, unused, here);
          store(out + x / 2 * channels + channel, activated(here, slopes));
        }
        here = after, after = bias;
      }
      if (kStride == 1) store(out + (width - 1) * channels + channel, activated(before, slopes));
    }
  }

  KERNEL void pool(const Step& step, int y, Shape shape, float* out) {
    const float *upper = row(step.input, 2 * y), *lower = row(step.input, 2 * y + 1);
    const int channels = shape.channels;
    for (int x = 0; x < shape.width; ++x, upper += 2 * channels, lower += 2 * channels, out += channels) {
      for (int at = 0; at < channels; at += kLanes) {
        const Floats left = greater(load(upper + at), load(lower + at));
        store(out + at, greater(left, greater(load(upper + channels + at), load(lower + channels + at))));
      }
    }
  }

  KERNEL void merge(const Step& step, int y, Shape shape, float* out) {
    const float *coarse = row(step.coarser, y / 2), *fine = row(step.input, y);
    const int channels = shape.channels;
    for (int x = 0; x < shape.width; ++x, fine += channels, out += channels) {
      for (int at = 0; at < channels; at += kLanes)
        store(out + at, load(fine + at) + load(coarse + x / 2 * channels + at));
    }
  }

  const std::vector<Step>& steps_;
  const std::vector<Shape>& shapes_;
  const uint8_t* picture_;
  std::vector<Map> maps_;
  const float* zeros_;
  float* windows_;
};

void convolve(const std::vector<Step>& steps, const std::vector<Shape>& shapes, const uint8_t* picture,
              float* const* outputs) {
  Maps maps(steps, shapes, picture, outputs);
  for (size_t number = 1; number < shapes.size(); ++number) {
    if (outputs[number]) maps.row(number, shapes[number].height - 1);
  }
}

}  // namespace
}  // namespace insearch::networks
