#include <atomic>
#include <mutex>

#include "gpu.h"
#include "resident.cuh"

namespace insearch {
namespace {

constexpr size_t kAlignment = 256;

std::atomic<size_t> resident_bytes{0};
std::atomic<double> resident_share{0};

// Where each array starts, and where the last ends.
std::vector<size_t> offsets_of(const std::vector<HostBytes>& arrays) {
  std::vector<size_t> offsets{0};
  for (const HostBytes& array : arrays)
    offsets.push_back(offsets.back() + ceil_div(array.size, kAlignment) * kAlignment);
  return offsets;
}

struct CountedCopy : GpuCopy {
  CountedCopy(const std::vector<HostBytes>& arrays, size_t bytes) : GpuCopy(arrays), bytes(bytes) {
    synchronize();
    resident_bytes += bytes;
  }
  ~CountedCopy() { resident_bytes -= bytes; }

  const size_t bytes;
};

}  // namespace

void set_resident_share(double share) { resident_share = share; }

GpuCopy::GpuCopy(const std::vector<HostBytes>& arrays) : offsets_(offsets_of(arrays)), memory_(offsets_.back()) {
  for (size_t i = 0; i < arrays.size(); ++i) memory_.upload(arrays[i].data, arrays[i].size, offsets_[i]);
}

std::shared_ptr<const GpuCopy> resident(std::shared_ptr<const GpuCopy>& kept, const std::vector<HostBytes>& arrays,
                                        const std::function<void()>& inspect) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const size_t bytes = offsets_of(arrays).back(), held = resident_bytes;
  if (kept || held + bytes > resident_share * (held + free_bytes())) return kept;
  inspect();
  try {
    return kept = std::make_shared<CountedCopy>(arrays, bytes);
  } catch (const OutOfMemory&) {  // another thread or process was quicker
    return nullptr;
  }
}

}  // namespace insearch
