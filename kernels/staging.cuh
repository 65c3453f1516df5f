// Copies between ordinary host memory and the GPU, through a pinned buffer that each thread keeps. The driver would
// stage them too, but would make the thread wait for each.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "runtime.cuh"

namespace insearch {

// A thread has one at a time.
class Staging {
 public:
  Staging() : buffer_(pinned()) {}
  Staging(const Staging&) = delete;
  ~Staging() {
    if (used_) cudaStreamSynchronize(stream());  // after an error, copies may still be using the buffer
  }

  // `host` is free again on return.
  void upload(void* gpu, const void* host, size_t bytes) {
    for_pieces(bytes, [&](char* slot, size_t at, size_t length) {
      std::memcpy(slot, static_cast<const char*>(host) + at, length);
      check(cudaMemcpyAsync(static_cast<char*>(gpu) + at, slot, length, cudaMemcpyHostToDevice, stream()));
    });
  }

  template <class T>
  DeviceArray<T> upload(const std::vector<T>& host) {
    DeviceArray<T> gpu(host.size());
    upload(gpu.data(), host.data(), host.size() * sizeof(T));
    return gpu;
  }

  // `host` is full after the next wait().
  void download(void* host, const void* gpu, size_t bytes) {
    for_pieces(bytes, [&](char* slot, size_t at, size_t length) {
      check(cudaMemcpyAsync(slot, static_cast<const char*>(gpu) + at, length, cudaMemcpyDeviceToHost, stream()));
      arrivals_.push_back({static_cast<char*>(host) + at, slot, length});
    });
  }

  template <class T>
  void download(std::vector<T>& host, const T* gpu) {
    download(host.data(), gpu, host.size() * sizeof(T));
  }

  void wait() {
    synchronize();
    for (const Arrival& arrival : arrivals_) std::memcpy(arrival.host, arrival.slot, arrival.length);
    arrivals_.clear();
    used_ = 0;
  }

 private:
  static constexpr size_t kBytes = 12 << 20;

  struct Arrival {
    char* host;
    const char* slot;
    size_t length;
  };

  static char* pinned() {
    thread_local std::unique_ptr<void, cudaError_t (*)(void*)> memory(nullptr, cudaFreeHost);
    if (!memory) {
      void* fresh = nullptr;
      check(cudaMallocHost(&fresh, kBytes));
      memory.reset(fresh);
    }
    return static_cast<char*>(memory.get());
  }

  template <class Copy>
  void for_pieces(size_t bytes, Copy copy) {
    for (size_t at = 0, length; at < bytes; at += length) {
      if (used_ == kBytes) wait();
      length = std::min(bytes - at, kBytes - used_);
      copy(buffer_ + std::exchange(used_, used_ + ceil_div(length, 256) * 256), at, length);
    }
  }

  char* const buffer_;
  size_t used_ = 0;
  std::vector<Arrival> arrivals_;
};

}  // namespace insearch
