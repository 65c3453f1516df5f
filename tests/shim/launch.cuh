// The twin of kernels/ptx/launch.cuh.
#pragma once

#include <cuda_runtime.h>

namespace insearch {

template <class... Params, class... Args>
void launch_unchecked(void (*kernel)(Params...), dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t,
                      Args... args) {
  shim::run_grid(grid, block, shared_bytes, [&] { kernel(args...); });
}

template <class T>
T* dynamic_shared() {
  return static_cast<T*>(shim::dynamic_shared());
}

}  // namespace insearch
