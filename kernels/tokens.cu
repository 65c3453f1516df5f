// The coding of a network's tokens, as insearch/channels/scene/codebook.py does it on the CPU.
#include "arrays.h"
#include "runtime.cuh"
#include "signed/signed.h"

namespace insearch::arrays {
namespace {

constexpr int kTokens = 8;  // of a block, so that a weight of the projection is loaded once for all of them
constexpr float kLeastLength = 1e-12f;

// A warp takes a token.
__global__ void bytes_kernel(int64_t threads, const float* tokens, int depth, int width, uint8_t* to) {
  if (item() >= threads) return;
  const int64_t row = item() / kWarp;
  const float* token = tokens + row * depth;
  float largest = kLeastLength;
  for (int i = item() % kWarp; i < depth; i += kWarp) largest = fmaxf(largest, fabsf(token[i]));
  for (int step = kWarp / 2; step; step /= 2) largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, step));
  for (int i = item() % kWarp; i < width; i += kWarp) {
    to[row * width + i] = uint8_t(128 + (i < depth ? __float2int_rn(token[i] * (127 / largest)) : 0));
  }
}

// A thread makes one component of each of the block's tokens. The last token stands in for those past the end.
__global__ void __launch_bounds__(kSignatureBits)
    whiten_kernel(const uint8_t* tokens, int64_t count, int depth, const float* projection, const float* shift,
                  float scale, uint8_t* codes, uint32_t* signatures) {
  __shared__ float whitened[kTokens][kSignatureBits];
  const int64_t first = int64_t(blockIdx.x) * kTokens;
  const int bit = threadIdx.x, held = int(count - first < kTokens ? count - first : kTokens);
  float sums[kTokens] = {}, squares[kTokens] = {};
  for (int i = 0; i < depth; ++i) {
    const float weight = projection[i * kSignatureBits + bit];
#pragma unroll
    for (int t = 0; t < kTokens; ++t) {
      const float value = tokens[(first + min(t, held - 1)) * depth + i] - 128;
      sums[t] += value * weight, squares[t] += value * value;
    }
  }
#pragma unroll
  for (int t = 0; t < kTokens; ++t) whitened[t][bit] = sums[t] / fmaxf(sqrtf(squares[t]), kLeastLength) - shift[bit];
  __syncthreads();
  for (int t = 0; t < held; ++t) {
    float square = 0;
    for (int i = 0; i < kSignatureBits; ++i) square += whitened[t][i] * whitened[t][i];
    const float value = whitened[t][bit] / fmaxf(sqrtf(square), kLeastLength);
    const int64_t at = (first + t) * kSignatureBits + bit;
    codes[at] = uint8_t(fminf(fmaxf(value * scale + 128.5f, 0), 255));
    const uint32_t signs = __ballot_sync(kAllLanes, value > 0);
    if (bit % kWarp == 0) signatures[at / kWarp] = signs;
  }
}

}  // namespace

void token_bytes(const float* tokens, int64_t count, int depth, int width, uint8_t* to) {
  launch_each(bytes_kernel, count * kWarp, tokens, depth, width, to);
  synchronize();
}

void whiten(const uint8_t* tokens, int64_t count, int depth, const float* projection, const float* shift, float scale,
            uint8_t* codes, uint32_t* signatures) {
  launch(whiten_kernel, ceil_div(count, kTokens), kSignatureBits, 0, tokens, count, depth, projection, shift, scale,
         codes, signatures);
  synchronize();
}

}  // namespace insearch::arrays
