// The CUDA runtime calls that the kernels use, over host memory. Everything is synchronous.
#pragma once

#include <cstdlib>

#include "intrinsics.h"

enum cudaError_t { cudaSuccess, cudaErrorMemoryAllocation };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice, cudaMemcpyDefault };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrMaxSharedMemoryPerBlockOptin };
enum { cudaFuncAttributeMaxDynamicSharedMemorySize, cudaMemPoolAttrReleaseThreshold };
enum { cudaMemPoolAttrReservedMemCurrent, cudaMemPoolAttrUsedMemCurrent };
enum { cudaStreamNonBlocking, cudaEventDisableTiming };

using cudaStream_t = struct ShimStream*;
using cudaEvent_t = struct ShimEvent*;
using cudaMemPool_t = struct ShimPool*;
constexpr cudaStream_t cudaStreamPerThread = nullptr;

struct cudaDeviceProp {
  char name[8] = "shim";
  int major = 8;
  size_t totalGlobalMem = size_t(1) << 30;
};

struct cudaFuncAttributes {
  size_t sharedSizeBytes = 0;
};

#define SHIM_DOES_NOTHING(name) \
  template <class... Args>      \
  cudaError_t name(Args...) {   \
    return cudaSuccess;         \
  }
SHIM_DOES_NOTHING(cudaDeviceGetDefaultMemPool)
SHIM_DOES_NOTHING(cudaEventCreateWithFlags)
SHIM_DOES_NOTHING(cudaEventDestroy)
SHIM_DOES_NOTHING(cudaEventRecord)
SHIM_DOES_NOTHING(cudaEventSynchronize)
SHIM_DOES_NOTHING(cudaFuncGetAttributes)
SHIM_DOES_NOTHING(cudaFuncSetAttribute)
SHIM_DOES_NOTHING(cudaGetDevice)
SHIM_DOES_NOTHING(cudaGetDeviceProperties)
SHIM_DOES_NOTHING(cudaGetLastError)
SHIM_DOES_NOTHING(cudaMemPoolGetAttribute)
SHIM_DOES_NOTHING(cudaMemPoolSetAttribute)
SHIM_DOES_NOTHING(cudaStreamDestroy)
SHIM_DOES_NOTHING(cudaStreamWaitEvent)

inline const char* cudaGetErrorString(cudaError_t) { return "out of memory"; }
inline cudaError_t cudaDriverGetVersion(int* version) { return *version = 13000, cudaSuccess; }

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  return *value = attribute == cudaDevAttrMultiProcessorCount ? 2 : int(shim::kSharedBytes), cudaSuccess;
}

// These are in gpu.cpp, where the tests can watch them.
cudaError_t cudaMemGetInfo(size_t* free, size_t* total);
cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t);
cudaError_t cudaFreeAsync(void* memory, cudaStream_t);
cudaError_t cudaMallocHost(void** memory, size_t bytes);
cudaError_t cudaFreeHost(void* memory);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, int flags);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);

inline cudaError_t cudaMemsetAsync(void* memory, int byte, size_t bytes, cudaStream_t) {
  return std::memset(memory, byte, bytes), cudaSuccess;
}
