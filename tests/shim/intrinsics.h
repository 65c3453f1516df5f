// CUDA's keywords, vector types and device functions, in plain C++.
#pragma once

#include <math.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "scheduler.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

#define SHIM_VECTORS(name, T)                                \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };         \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };   \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
SHIM_VECTORS(uchar, unsigned char)
SHIM_VECTORS(int, int)
SHIM_VECTORS(uint, unsigned)
SHIM_VECTORS(float, float)

using std::max;
using std::min;

namespace shim {

template <class To, class From>
To bits_as(From from) {
  To to;
  std::memcpy(&to, &from, sizeof(To));
  return to;
}

}  // namespace shim

inline unsigned __float_as_uint(float value) { return shim::bits_as<unsigned>(value); }
inline int __float_as_int(float value) { return shim::bits_as<int>(value); }
inline float __uint_as_float(unsigned bits) { return shim::bits_as<float>(bits); }
inline float __int_as_float(int bits) { return shim::bits_as<float>(bits); }
inline int __float2int_rn(float value) { return int(lrintf(value)); }
inline float rsqrtf(float value) { return 1 / sqrtf(value); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return unsigned((uint64_t(high) << 32 | low) >> (shift & 31));
}

template <class T>
T __ldg(const T* address) {
  return *address;
}

inline void __syncthreads() { shim::block_barrier(0); }
inline int __syncthreads_count(int holds) { return shim::block_barrier(holds != 0); }
inline int __syncthreads_or(int holds) { return __syncthreads_count(holds) != 0; }
inline void __syncwarp(unsigned = ~0u) { shim::Lanes<char>(0); }

template <class T>
T __shfl_sync(unsigned, T value, int source, int width = 32) {
  return shim::Lanes<T>(value)[shim::lane() / width * width + (source & (width - 1))];
}
template <class T>
T __shfl_xor_sync(unsigned, T value, int mask) {
  return shim::Lanes<T>(value)[shim::lane() ^ mask];
}
template <class T>
T __shfl_up_sync(unsigned, T value, int delta, int width = 32) {
  return shim::Lanes<T>(value)[shim::lane() - (shim::lane() % width >= delta ? delta : 0)];
}
template <class T>
T __shfl_down_sync(unsigned, T value, int delta, int width = 32) {
  return shim::Lanes<T>(value)[shim::lane() + (shim::lane() % width + delta < width ? delta : 0)];
}

inline unsigned __ballot_sync(unsigned, int holds) {
  const shim::Lanes<int> lanes(holds);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= unsigned(lanes[lane] != 0) << lane;
  return bits;
}
inline int __any_sync(unsigned mask, int holds) { return __ballot_sync(mask, holds) != 0; }
inline int __all_sync(unsigned mask, int holds) { return __ballot_sync(mask, !holds) == 0; }

#define SHIM_ATOMIC(name, result)           \
  template <class T, class U>               \
  T name(T* address, U value) {             \
    const T old = *address;                 \
    return std::exchange(*address, result); \
  }
SHIM_ATOMIC(atomicAdd, old + T(value))
SHIM_ATOMIC(atomicOr, old | T(value))
SHIM_ATOMIC(atomicMin, std::min(old, T(value)))
SHIM_ATOMIC(atomicMax, std::max(old, T(value)))
SHIM_ATOMIC(atomicExch, (void(old), T(value)))
