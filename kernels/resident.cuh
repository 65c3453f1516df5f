// Copies of a segment's arrays on the GPU: for one call, or kept for as long as the segment while there is room.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime.cuh"

namespace insearch {

struct HostBytes {
  template <class T>
  HostBytes(const T* values, int64_t count) : data(reinterpret_cast<const char*>(values)), size(count * sizeof(T)) {}

  const char* data;
  size_t size;
};

// Several arrays in one allocation.
class GpuCopy {
 public:
  explicit GpuCopy(const std::vector<HostBytes>& arrays);

  template <class T>
  const T* array(int number) const {
    return reinterpret_cast<const T*>(memory_.data() + offsets_[number]);
  }

 private:
  std::vector<size_t> offsets_;
  DeviceArray<char> memory_;
};

// The copy in `kept`, which is made now if it is missing and fits the resident share; otherwise null. Any thread and
// stream may use the result.
// `inspect` runs before a copy is made, and may throw.
std::shared_ptr<const GpuCopy> resident(
    std::shared_ptr<const GpuCopy>& kept, const std::vector<HostBytes>& arrays,
    const std::function<void()>& inspect = [] {});

}  // namespace insearch
