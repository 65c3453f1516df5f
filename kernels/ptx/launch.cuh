// Headers in this folder hold what only nvcc can compile. tests/shim has a twin of each, in plain C++.
#pragma once

#include <cuda_runtime.h>

namespace insearch {

template <class... Params, class... Args>
void launch_unchecked(void (*kernel)(Params...), dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream,
                      Args... args) {
  kernel<<<grid, block, shared_bytes, stream>>>(args...);
}

// The block's dynamic shared memory.
template <class T>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ __align__(128) unsigned char dynamic_shared_bytes[];
  return reinterpret_cast<T*>(dynamic_shared_bytes);
}

}  // namespace insearch
