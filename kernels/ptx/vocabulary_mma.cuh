// The tensor-core product and the warp reductions of the vocabulary's search.
#pragma once

#include <cuda_runtime.h>

namespace insearch::vocabulary {

// sums += A B, for A of 16 x 32 uint8 and B of 32 x 8 int8. Lane 4 g + t holds eight bytes of rows g (`upper`) and
// g + 8 (`lower`) of A, the same eight of column g of B, and columns 2 t and 2 t + 1 of rows g and g + 8 of the sums.
__device__ __forceinline__ void multiply_add(uint2 upper, uint2 lower, uint2 column, int (&sums)[4]) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(column.x), "r"(column.y));
}

__device__ __forceinline__ unsigned warp_sum(unsigned value) { return __reduce_add_sync(~0u, value); }
__device__ __forceinline__ unsigned warp_least(unsigned value) { return __reduce_min_sync(~0u, value); }

// sum + value^2, rounded twice as on the CPU.
__device__ __forceinline__ float add_square(float sum, float value) { return __fadd_rn(sum, __fmul_rn(value, value)); }

}  // namespace insearch::vocabulary
