// Memory on the GPU, and the copies to, from and within it.
#include "arrays.h"
#include "staging.cuh"

namespace insearch::arrays {
namespace {

template <class Unit>
__global__ void take_kernel(int64_t count, const Unit* from, int64_t height, int64_t width, const int32_t* rows,
                            int64_t taken, Unit* to) {
  const int64_t at = item();
  if (at >= count) return;
  const int64_t table = at / width / taken, row = rows[at / width % taken];
  if (row >= 0) to[at] = from[(table * height + row) * width + at % width];
}

__global__ void finite_kernel(int64_t count, const uint32_t* floats, int* faults) {
  constexpr uint32_t kExponent = 0x7f800000;
  if (item() < count && (floats[item()] & kExponent) == kExponent) atomicOr(faults, 1);
}

}  // namespace

std::shared_ptr<void> allocate(size_t bytes) {
  const auto memory = std::make_shared<DeviceArray<char>>(bytes);
  synchronize();  // before that, the memory is only this stream's to use
  return {memory, memory->data()};
}

void upload(const std::vector<Bytes>& host_parts, void* to) {
  Staging staging;
  char* next = static_cast<char*>(to);
  for (const Bytes& part : host_parts) staging.upload(std::exchange(next, next + part.size), part.data, part.size);
  staging.wait();
}

void concatenate(const std::vector<Bytes>& parts, void* to) {
  char* next = static_cast<char*>(to);
  for (const Bytes& part : parts) copy_within(std::exchange(next, next + part.size), part.data, part.size);
  synchronize();
}

void download(Bytes from, void* host) {
  Staging staging;
  staging.download(host, from.data, from.size);
  staging.wait();
}

void take(const void* from, int64_t tables, int64_t height, int64_t row_bytes, const std::vector<int32_t>& rows,
          uint8_t fill, void* to) {
  const int64_t taken = rows.size(), bytes = tables * taken * row_bytes;
  if (!bytes) return;
  Staging staging;
  const DeviceArray<int32_t> gpu_rows = staging.upload(rows);
  if (*std::min_element(rows.begin(), rows.end()) < 0) check(cudaMemsetAsync(to, fill, bytes, stream()));
  const auto in_units = [&](auto unit) {
    using Unit = decltype(unit);
    launch_each(take_kernel<Unit>, bytes / sizeof(Unit), static_cast<const Unit*>(from), height,
                int64_t(row_bytes / sizeof(Unit)), gpu_rows.data(), taken, static_cast<Unit*>(to));
  };
  const uintptr_t alignment = uintptr_t(from) | uintptr_t(to) | row_bytes;
  alignment % sizeof(uint4) ? in_units(uint8_t()) : in_units(uint4());
  staging.wait();
}

bool all_finite(const std::vector<Bytes>& floats) {
  DeviceArray<int> faults(1);
  faults.fill_bytes(0);
  for (const Bytes& part : floats) {
    launch_each(finite_kernel, part.size / sizeof(float), static_cast<const uint32_t*>(part.data), faults.data());
  }
  int found = 0;
  faults.download(&found, 1);
  return !found;
}

}  // namespace insearch::arrays
