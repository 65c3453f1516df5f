// The default networks on x86, with each layer's quantisation, bias, activation and residual fused into its product.
//
// A general runtime spends half of a small transformer's time between the products, and has no integer form of a
// separable convolution that works without calibration. Here every row of activations, be it a token or a pixel, is
// quantised to its own range just before it is multiplied, so no calibration is needed and a result depends on nothing
// else in the batch. multiply.h has the product, and transformer.h and convolution.h the two kinds of network.
#pragma once

#include <cstdint>
#include <vector>

namespace insearch::networks {

constexpr int kStrip = 16;  // columns that lie side by side in packed weights
constexpr int kHead = 64;   // dimensions of an attention head

// Weights are packed as (outputs / kStrip, groups, kStrip) words. A word is one float, or the int8 weights of four
// inputs, of which neither the first two nor the last two add up to more than 128, since AVX2 would saturate.
struct Linear {
  const void* weights;
  const float* bias;
  const float *steps, *sums;  // for int8 only, by column: the weights' step, and their sum in steps
  int groups, outputs;

  bool is_int8() const { return steps != nullptr; }
  int inputs() const { return is_int8() ? 4 * groups : groups; }
};

// `mix` gives queries, keys and values side by side. The norms have no mean, scale or shift: those are in the weights.
struct Block {
  Linear mix, project, expand, contract;
};

struct Transformer {
  Linear embed;
  std::vector<Block> blocks;
  Linear last;  // reads the final norm
};

// Each step makes a feature map (height, width, channels) from earlier ones. Map 0 is the picture, and step k makes
// map k + 1. Windows of 3x3 are padded with zeros.
enum class Operation {
  stem,       // a 3x3 convolution of the picture, as a Linear of its 27 values
  pointwise,  // a Linear of each pixel
  depthwise,  // a 3x3 convolution of each channel, as a Linear with 9 inputs
  pool,       // the greatest of each 2x2
  merge,      // the input plus the map `coarser`, enlarged to twice its size
  dense,      // a Linear of the whole map
};

struct Step {
  Operation operation;
  int input, coarser, stride;
  float centre;  // what the stem subtracts from the picture before it is padded
  Linear layer;
  const float* slopes;  // by channel, the factor for negative results, which is 0 for ReLU; null for no activation
};

struct Shape {
  int height, width, channels;

  int64_t row() const { return int64_t(width) * channels; }
  int64_t size() const { return height * row(); }
};

// The shape of every map. Throws if a step doesn't fit its inputs.
std::vector<Shape> shapes_of(const std::vector<Step>& steps, int height, int width);

// The networks for one instruction set.
struct Kernels {
  const char* name;
  // Adds the embedding of `inputs` to `tokens`, which hold the positions', and replaces them with the result.
  void (*encode)(const Transformer& network, const float* inputs, float* tokens, int count, bool on_all_cores);
  // `outputs` has an entry for each map, which is null unless the map is wanted.
  void (*convolve)(const std::vector<Step>& steps, const std::vector<Shape>& shapes, const uint8_t* picture,
                   float* const* outputs);
};

extern const Kernels kAvx2, kAvxVnni, kAvx512Vnni;

std::vector<const Kernels*> supported_kernels();  // slowest first; none on other processors

}  // namespace insearch::networks
