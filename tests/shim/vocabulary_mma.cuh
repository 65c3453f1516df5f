// The twin of kernels/ptx/vocabulary_mma.cuh.
#pragma once

#include <cuda_runtime.h>

#include <array>

namespace insearch::vocabulary {

inline void multiply_add(uint2 upper, uint2 lower, uint2 column, int (&sums)[4]) {
  struct Operands {
    uint8_t rows[2][8];
    int8_t column[8];
  };
  const shim::Lanes<Operands> lanes(shim::bits_as<Operands>(std::array{upper, lower, column}));
  const int g = shim::lane() / 4, t = shim::lane() % 4;
  for (int part = 0; part < 4; ++part) {
    const Operands a = lanes[4 * g + part];
    for (int c = 0; c < 2; ++c) {
      const Operands b = lanes[4 * (2 * t + c) + part];
      for (int i = 0; i < 8; ++i) sums[c] += a.rows[0][i] * b.column[i], sums[2 + c] += a.rows[1][i] * b.column[i];
    }
  }
}

inline unsigned warp_sum(unsigned value) {
  const shim::Lanes<unsigned> lanes(value);
  unsigned sum = 0;
  for (int lane = 0; lane < 32; ++lane) sum += lanes[lane];
  return sum;
}

inline unsigned warp_least(unsigned value) {
  const shim::Lanes<unsigned> lanes(value);
  for (int lane = 0; lane < 32; ++lane) value = std::min(value, lanes[lane]);
  return value;
}

inline float add_square(float sum, float value) {
  const volatile float square = value * value;
  return sum + square;
}

}  // namespace insearch::vocabulary
