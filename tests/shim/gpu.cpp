// The shim's memory and streams. tests/gpus.py reads and sets `shim_gpu` through ctypes.
#include <atomic>
#include <mutex>
#include <unordered_map>

#include "cuda_runtime.h"

struct ShimGpu {
  std::atomic<size_t> limit{SIZE_MAX}, used{0}, refusals{0}, uploaded{0}, downloaded{0}, waits{0};
  void (*on_wait)(cudaStream_t) = nullptr;  // for streams other than the threads' own
};

extern "C" {
__attribute__((visibility("default"))) ShimGpu shim_gpu;
}

namespace {

std::mutex mutex;
auto& sizes = *new std::unordered_map<void*, size_t>;  // never freed, since arrays may outlive main

}  // namespace

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = cudaDeviceProp().totalGlobalMem;
  *free = std::min(*total, shim_gpu.limit - std::min<size_t>(shim_gpu.used, shim_gpu.limit));
  return cudaSuccess;
}

// New memory is filled with a pattern, so that a kernel that reads it unwritten fails its test.
cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  if (posix_memalign(memory, 256, bytes) != 0) return cudaErrorMemoryAllocation;
  return std::memset(*memory, 0xa5, bytes), cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) { return std::free(memory), cudaSuccess; }

cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t) {
  const std::lock_guard lock(mutex);
  if (shim_gpu.used + bytes > shim_gpu.limit || cudaMallocHost(memory, bytes) != cudaSuccess) {
    return ++shim_gpu.refusals, cudaErrorMemoryAllocation;
  }
  shim_gpu.used += sizes[*memory] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t) {
  const std::lock_guard lock(mutex);
  shim_gpu.used -= sizes.extract(memory).mapped();
  return cudaFreeHost(memory);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t) {
  if (kind != cudaMemcpyDeviceToDevice)
    (kind == cudaMemcpyHostToDevice ? shim_gpu.uploaded : shim_gpu.downloaded) += bytes;
  return std::memcpy(to, from, bytes), cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, int) {
  static std::atomic<uintptr_t> last{0};
  return *stream = reinterpret_cast<cudaStream_t>(last += 16), cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  ++shim_gpu.waits;
  if (stream != cudaStreamPerThread && shim_gpu.on_wait) shim_gpu.on_wait(stream);
  return cudaSuccess;
}
