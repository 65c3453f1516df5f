#include "gpu.h"
#include "runtime.cuh"

namespace insearch {
namespace {

struct Handover {
  cudaStream_t stream;

  Handover() { check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)); }
  ~Handover() { cudaStreamDestroy(stream); }
};

cudaStream_t handover() {
  thread_local const Handover own;
  return own.stream;
}

}  // namespace

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report this error again
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory();
  throw DeviceError(std::string("CUDA: ") + cudaGetErrorString(status));
}

int device_attribute(cudaDeviceAttr attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, 0));
  return value;
}

std::string open_gpu() {
  int driver = 0;
  check(cudaDriverGetVersion(&driver));
  if (driver == 0) throw DeviceError("no NVIDIA driver is installed");
  cudaDeviceProp properties;
  check(cudaGetDeviceProperties(&properties, 0));
  if (properties.major < 8) throw DeviceError(std::string(properties.name) + " is older than compute capability 8.0");
  cudaMemPool_t pool;
  uint64_t kept = properties.totalGlobalMem / 4;
  check(cudaDeviceGetDefaultMemPool(&pool, 0));
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept));
  return std::string(properties.name) + ", " + std::to_string(properties.totalGlobalMem >> 30) + " GiB";
}

size_t free_bytes() {
  size_t unclaimed = 0, total = 0;
  uint64_t reserved = 0, used = 0;
  cudaMemPool_t pool;
  check(cudaMemGetInfo(&unclaimed, &total));
  check(cudaDeviceGetDefaultMemPool(&pool, 0));
  check(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &reserved));
  check(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used));
  return unclaimed + (reserved > used ? reserved - used : 0);
}

uintptr_t handover_stream() {
  int current = 0;
  check(cudaGetDevice(&current));
  if (current != 0)
    throw DeviceError("GPU " + std::to_string(current) + " is current; make GPU 0 current for the call");
  return reinterpret_cast<uintptr_t>(handover());
}

void await_handover() { check(cudaStreamSynchronize(handover())); }

}  // namespace insearch
