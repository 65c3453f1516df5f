// A transformer encoder with norms before its layers, as DINOv2 and SigLIP are.
//
// Only attention mixes tokens. So from one attention to the next, a batch of tokens goes through all four layers
// while it is in the second-level cache. Batches and heads are the same however many threads share them.
#pragma once

#include <cmath>

#include "common/parallel.h"
#include "networks/attention.h"

namespace insearch::networks {
namespace {

constexpr int kBatch = 60;         // tokens; a multiple of every tile's rows
constexpr float kEpsilon = 1e-6f;  // of the published models' norms

// x times the normal distribution function. That is a polynomial which reaches 0 and 1 at 3.6, fitted so that the
// result is within 0.001 of both the exact GELU and its approximation by tanh.
KERNEL inline Floats gelu(Floats x) {
  const Floats near = lesser(greater(x, all(-3.6f)), all(3.6f)), square = near * near;
  Floats odd = all(-4.42339499e-07f);
  for (float coefficient : {2.51295040e-05f, -5.93510883e-04f, 7.70178007e-03f, -6.22011944e-02f, 3.96152475e-01f})
    odd = odd * square + coefficient;
  return x * (near * odd + 0.5f);
}

KERNEL inline float root_mean_square(const float* token, int width) {
  Floats squares = {};
  for (int at = 0; at < width; at += kLanes) squares += load(token + at) * load(token + at);
  return std::sqrt(across<plus>(squares) / width + kEpsilon);
}

// Quantises rows and divides each by its root mean square, which changes only its step.
KERNEL inline Quantised normed(const float* tokens, int count, int width) {
  const Quantised result = quantise_rows(tokens, count, width);
  for (int row = 0; row < count; ++row, tokens += width) result.ranges[row].step /= root_mean_square(tokens, width);
  return result;
}

// The same for a layer in floats. The result lasts until this thread's next call.
KERNEL inline Rows<float> normed_floats(const float* tokens, int count, int width) {
  thread_local Scratch<float> scratch;
  float* result = scratch.hold(int64_t(count) * width);
  for (int64_t first = 0; first < int64_t(count) * width; first += width) {
    const float scale = 1 / root_mean_square(tokens + first, width);
    for (int at = 0; at < width; at += kLanes) store(result + first + at, load(tokens + first + at) * scale);
  }
  return {result, count, width};
}

struct Encoding {
  const Transformer& network;
  const float* inputs;
  float* tokens;  // (count, width): the residual stream
  float* heads;   // (3 * width / kHead, count, kHead): queries, keys and values
  float* mixed;   // (count, width): attention's result
  int count, width;

  // Takes a batch of tokens from the attention of block `next - 1`, or from the input, to that of block `next`.
  KERNEL void advance(size_t next, int64_t first) const {
    const int rows = std::min<int>(kBatch, count - first);
    const int64_t width = this->width;
    float* own = tokens + first * width;
    const auto add = [=](int row, int column, Floats values)
                         KERNEL { store(own + row * width + column, load(own + row * width + column) + values); };
    if (next == 0) {
      apply(network.embed, Rows<float>{inputs + first * network.embed.groups, rows, network.embed.groups}, add);
    } else {
      const Block& block = network.blocks[next - 1];
      apply(block.project, quantise_rows(mixed + first * width, rows, width), add);
      apply(block.contract, expanded(block.expand, own, rows), add);
    }
    const bool is_last = next == network.blocks.size();
    float* out = is_last ? own : heads + first * kHead;
    const int64_t row_stride = is_last ? width : kHead, head_stride = is_last ? kHead : int64_t(count) * kHead;
    apply(is_last ? network.last : network.blocks[next].mix, normed(own, rows, width),
          [=](int row, unsigned column, Floats values)
              KERNEL { store(out + row * row_stride + column / kHead * head_stride + column % kHead, values); });
  }

  KERNEL Quantised expanded(const Linear& layer, const float* own, int rows) const {
    thread_local Scratch<float> scratch;
    const int64_t size = layer.outputs;
    float* hidden = scratch.hold(rows * size);
    const auto activate = [=](int row, int column, Floats values)
                              KERNEL { store(hidden + row * size + column, gelu(values)); };
    if (layer.is_int8()) {
      apply(layer, normed(own, rows, width), activate);
    } else {
      apply(layer, normed_floats(own, rows, width), activate);
    }
    return quantise_rows(hidden, rows, size);
  }

  KERNEL void attend(int64_t number) const {
    const int64_t size = int64_t(count) * width;
    const float* queries = heads + number * count * kHead;
    const Head head(queries + size, queries + 2 * size, count);
    for (int64_t first = 0; first < count; first += kQueries) {
      head.attend(queries + first * kHead, std::min<int>(kQueries, count - first),
                  mixed + first * width + number * kHead, width);
    }
  }
};

void encode(const Transformer& network, const float* inputs, float* tokens, int count, bool on_all_cores) {
  thread_local Scratch<float> scratch;
  const int width = network.last.outputs;
  float* heads = scratch.hold(int64_t(4) * count * width);
  const Encoding encoding{network, inputs, tokens, heads, heads + int64_t(3) * count * width, count, width};
  const auto for_each = [&](int items, auto body) {
    parallel_for(items, on_all_cores ? 1 : items, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) body(item);
    });
  };
  for (size_t next = 0;; ++next) {
    for_each((count + kBatch - 1) / kBatch, [&](int64_t batch) { encoding.advance(next, batch * kBatch); });
    if (next == network.blocks.size()) return;
    for_each(width / kHead, [&](int64_t head) { encoding.attend(head); });
  }
}

}  // namespace
}  // namespace insearch::networks
