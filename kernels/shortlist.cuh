// The k largest of the distinct keys that a block's threads offer, kept in global memory by radix selection.
#pragma once

#include "common/rank_key.h"
#include "runtime.cuh"

namespace insearch {

// The sum over this lane and those before it in its group of kLanes.
template <int kLanes>
__device__ __forceinline__ uint32_t running_lane_sum(uint32_t value) {
#pragma unroll
  for (int step = 1; step < kLanes; step *= 2) {
    const uint32_t before = __shfl_up_sync(kAllLanes, value, step, kLanes);
    if (int(threadIdx.x % kLanes) >= step) value += before;
  }
  return value;
}

// All threads of the block call each method but `offer`. `keys` has room for what is offered between two trims.
class BlockShortlist {
 public:
  static constexpr int kDigits = 256;

  struct Shared {
    uint32_t size, digit, wanted, settled, bins[kDigits];
  };

  __device__ BlockShortlist(Shared& shared, RankKey* keys, uint32_t k, uint32_t size = 0)
      : shared_(shared), keys_(keys), k_(k) {
    if (threadIdx.x == 0) shared.size = size;
    __syncthreads();
  }

  __device__ void offer(RankKey key) {
    if (key >= bar_) keys_[atomicAdd(&shared_.size, 1u)] = key;
  }

  // Keeps only the k best if there are more than `most`. Returns how many there are then.
  __device__ uint32_t trim(uint32_t most) {
    __syncthreads();
    const uint32_t size = shared_.size;
    __syncthreads();
    if (size <= most) return size;
    if (threadIdx.x == 0) shared_.size = 0;
    raise_bar(size);
    for (uint32_t first = 0; first < size; first += blockDim.x) {
      const RankKey key = first + threadIdx.x < size ? keys_[first + threadIdx.x] : 0;
      __syncthreads();
      offer(key);
    }
    __syncthreads();
    return k_;
  }

  // Writes k keys in no order, with zeros for those that are missing.
  __device__ void write(RankKey* out) {
    const uint32_t size = trim(k_);
    for (uint32_t i = threadIdx.x; i < k_; i += blockDim.x) out[i] = i < size ? keys_[i] : 0;
  }

 private:
  // Finds, a byte at a time, a bar that exactly k keys reach.
  __device__ void raise_bar(uint32_t size) {
    RankKey prefix = 0;
    uint32_t wanted = k_;
    for (int shift = 56;; shift -= 8) {
      for (int digit = threadIdx.x; digit < kDigits; digit += blockDim.x) shared_.bins[digit] = 0;
      __syncthreads();
      for (uint32_t i = threadIdx.x; i < size; i += blockDim.x) {
        const RankKey leading = keys_[i] >> shift;
        if (leading >> 8 == prefix) atomicAdd(&shared_.bins[leading % kDigits], 1u);
      }
      __syncthreads();
      if (threadIdx.x < kWarp) choose_digit(wanted);
      __syncthreads();
      prefix = prefix << 8 | shared_.digit, wanted = shared_.wanted;
      if (shared_.settled || shift == 0) return void(bar_ = max(prefix << shift, bar_));
    }
  }

  // The digit of the wanted-th largest key, by one warp.
  __device__ void choose_digit(uint32_t wanted) {
    constexpr int kEach = kDigits / kWarp;
    const int top = kDigits - 1 - threadIdx.x * kEach;
    uint32_t mine = 0;
    for (int i = 0; i < kEach; ++i) mine += shared_.bins[top - i];
    uint32_t above = running_lane_sum<kWarp>(mine) - mine;
    for (int digit = top; digit > top - kEach && above < wanted; above += shared_.bins[digit--]) {
      if (above + shared_.bins[digit] < wanted) continue;
      shared_.digit = digit, shared_.wanted = wanted - above;
      shared_.settled = above + shared_.bins[digit] == wanted;
    }
  }

  Shared& shared_;
  RankKey* keys_;
  uint32_t k_;
  RankKey bar_ = RankKey(1) << 32;  // the least key with a positive score
};

}  // namespace insearch
