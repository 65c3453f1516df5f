// Errors, streams, device memory and launches for all CUDA kernels.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <launch.cuh>
#include <utility>

#include "common/host_device.h"
#include "common/require.h"

namespace insearch {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffffu;

struct OutOfMemory : DeviceError {
  OutOfMemory() : DeviceError("the GPU is out of memory; free some of it or use device cpu") {}
};

void check(cudaError_t status);  // throws DeviceError

// All work of a host thread goes to that thread's stream, and a call waits for its work before it returns.
inline cudaStream_t stream() { return cudaStreamPerThread; }
inline void synchronize() { check(cudaStreamSynchronize(stream())); }

int device_attribute(cudaDeviceAttr attribute);

// Calls work(batch), and again from the start with half the batch for as long as the GPU runs out of memory.
template <class Work>
void shrinking(int64_t batch, Work work) {
  for (;; batch /= 2) {
    try {
      return work(batch > 1 ? batch : 1);
    } catch (const OutOfMemory&) {
      if (batch <= 1) throw;
      synchronize();  // what the attempt held is free after this
    }
  }
}

// Device memory from the stream-ordered pool, which keeps what is freed for the next call.
template <class T>
class DeviceArray {
 public:
  DeviceArray() = default;
  explicit DeviceArray(size_t size) : size_(size) {
    if (size) check(cudaMallocAsync(reinterpret_cast<void**>(&data_), size * sizeof(T), stream()));
  }
  DeviceArray(const T* host, size_t size) : DeviceArray(size) { upload(host, size); }
  DeviceArray(DeviceArray&& other) noexcept { *this = std::move(other); }
  DeviceArray& operator=(DeviceArray&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~DeviceArray() {
    if (data_) cudaFreeAsync(data_, stream());
  }

  T* data() const { return data_; }
  size_t size() const { return size_; }

  void fill_bytes(int byte) {
    if (size_) check(cudaMemsetAsync(data_, byte, size_ * sizeof(T), stream()));
  }
  void upload(const T* host, size_t count, size_t at = 0) {
    if (count) check(cudaMemcpyAsync(data_ + at, host, count * sizeof(T), cudaMemcpyHostToDevice, stream()));
  }
  // Waits for the copy, and so for all earlier work.
  void download(T* host, size_t count, size_t at = 0) const {
    if (count) check(cudaMemcpyAsync(host, data_ + at, count * sizeof(T), cudaMemcpyDeviceToHost, stream()));
    synchronize();
  }

 private:
  T* data_ = nullptr;
  size_t size_ = 0;
};

template <class... Params, class... Args>
void launch_on(cudaStream_t on, void (*kernel)(Params...), dim3 grid, dim3 block, size_t shared_bytes, Args... args) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  if (shared_bytes > 32 * 1024) {
    // The most that the GPU allows, so that host threads that launch with other sizes agree on it.
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, kernel));
    const int most = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) - int(attributes.sharedSizeBytes);
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
  }
  launch_unchecked(kernel, grid, block, shared_bytes, on, args...);
  check(cudaGetLastError());
}

template <class... Params, class... Args>
void launch(void (*kernel)(Params...), dim3 grid, dim3 block, size_t shared_bytes, Args... args) {
  launch_on(stream(), kernel, grid, block, shared_bytes, args...);
}

// Runs kernel(count, args...) with a thread for each of `count` items, and up to a block of threads past the last.
template <class... Params, class... Args>
void launch_each(void (*kernel)(int64_t, Params...), int64_t count, Args... args) {
  constexpr int kThreads = 256;
  launch(kernel, ceil_div(count, kThreads), kThreads, 0, count, args...);
}

// The item of this thread, in such a launch.
__device__ inline int64_t item() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }

inline void copy_within(void* to, const void* from, size_t bytes) {
  if (bytes) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream()));
}

}  // namespace insearch
