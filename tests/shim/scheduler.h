// Runs a CUDA grid on one CPU thread: blocks in turn, and a block's threads as fibers that switch at barriers.
// It checks a kernel's logic, and says nothing of its speed.
#pragma once

#include <cstddef>
#include <cstring>
#include <functional>

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

// One grid runs at a time, so these and __shared__ variables are plain globals.
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace shim {

constexpr size_t kSlotBytes = 64;
constexpr size_t kSharedBytes = 99 * 1024;  // the least among the supported GPUs

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& thread);
void* dynamic_shared();
int lane();
int block_barrier(int addend);  // returns the sum over the block

// A barrier for the warp. Returns what each lane gave, kSlotBytes apart, with zeros for lanes that have returned.
const char* warp_exchange(const void* value, size_t bytes);

// Every lane's value, valid until the warp's next collective. Collectives need all lanes that are still running.
template <class T>
class Lanes {
 public:
  explicit Lanes(const T& mine) : slots_(warp_exchange(&mine, sizeof(T))) { static_assert(sizeof(T) <= kSlotBytes); }
  T operator[](int lane) const {
    T value;
    std::memcpy(&value, slots_ + lane * kSlotBytes, sizeof(T));
    return value;
  }

 private:
  const char* slots_;
};

}  // namespace shim
