#include "scheduler.h"

#include <setjmp.h>
#include <ucontext.h>

#include <memory>
#include <mutex>
#include <vector>

#include "common/require.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace shim {
namespace {

constexpr size_t kStackBytes = 128 * 1024;
constexpr int kMaxThreads = 1024;

// swapcontext makes a system call, so it only starts a fiber; AddressSanitizer alone needs it for every switch.
struct Context {
  ucontext_t start;
  jmp_buf resume;
  bool started = false;
};

__attribute__((noinline)) void switch_context(Context& from, Context& to) {
#ifndef __SANITIZE_ADDRESS__
  from.started = true;
  if (_setjmp(from.resume)) return;
  if (to.started) _longjmp(to.resume, 1);
#endif
  swapcontext(&from.start, &to.start);
}

struct Barrier {
  int expected = 0, arrived = 0;
  unsigned round = 0;
  void open_if_full() {
    if (arrived == expected) arrived = 0, ++round;
  }
};

struct Fiber {
  Context context;
  std::unique_ptr<char[]> stack;
  bool running = false;
  const Barrier* awaited = nullptr;
  unsigned awaited_round = 0;
};

// Two rounds of slots and sums: a fast thread may enter the next collective before a slow one has read the last.
struct Warp {
  Barrier barrier;
  char slots[2][32 * kSlotBytes];
};

std::mutex grid_mutex;
Context scheduler;
Fiber fibers[kMaxThreads];
Warp warps[kMaxThreads / 32];
Barrier block;
int block_sums[2];
int current;
void* shared;
const std::function<void()>* body;

void wait_at(Barrier& barrier) {
  Fiber& fiber = fibers[current];
  fiber.awaited = &barrier;
  fiber.awaited_round = barrier.round;
  ++barrier.arrived;
  barrier.open_if_full();
  switch_context(fiber.context, scheduler);
}

void fiber_main() {
  for (;;) {
    (*body)();
    for (Barrier* barrier : {&block, &warps[current / 32].barrier}) {
      --barrier->expected;
      barrier->open_if_full();
    }
    fibers[current].running = false;
    switch_context(fibers[current].context, scheduler);
  }
}

void prepare(Fiber& fiber) {
  if (!fiber.stack) {
    fiber.stack.reset(new char[kStackBytes]);
    fiber.context.started = false;
    getcontext(&fiber.context.start);
    fiber.context.start.uc_stack = {fiber.stack.get(), 0, kStackBytes};
    makecontext(&fiber.context.start, fiber_main, 0);
  }
  fiber.running = true;
  fiber.awaited = nullptr;
}

// Blocks run their threads forwards and backwards by turns, so that a missing barrier shows in one of them.
void run_block(int threads, bool backwards) {
  block = {threads};
  for (int first = 0; first < threads; first += 32) warps[first / 32].barrier = {std::min(32, threads - first)};
  for (int i = 0; i < threads; ++i) prepare(fibers[i]);
  while (block.expected > 0) {
    bool moved = false;
    for (int i = 0; i < threads; ++i) {
      current = backwards ? threads - 1 - i : i;
      Fiber& fiber = fibers[current];
      if (!fiber.running || (fiber.awaited && fiber.awaited->round == fiber.awaited_round)) continue;
      threadIdx = {current % blockDim.x, current / blockDim.x % blockDim.y, current / (blockDim.x * blockDim.y)};
      switch_context(scheduler, fiber.context);
      moved = true;
    }
    if (!moved) {
      for (Fiber& fiber : fibers) fiber.stack.reset();
      throw insearch::DeviceError("shim: the threads of a block wait at different barriers");
    }
  }
}

}  // namespace

void run_grid(dim3 grid, dim3 block_size, size_t shared_bytes, const std::function<void()>& thread) {
  const unsigned threads = block_size.x * block_size.y * block_size.z;
  if (threads == 0 || threads > kMaxThreads || shared_bytes > kSharedBytes || grid.y > 65535 || grid.z > 65535) {
    throw insearch::DeviceError("shim: invalid launch configuration");
  }
  std::lock_guard lock(grid_mutex);
  std::vector<char> memory;
  gridDim = grid, blockDim = block_size, body = &thread;
  for (size_t i = 0; i < size_t(grid.x) * grid.y * grid.z; ++i) {
    blockIdx = dim3(i % grid.x, i / grid.x % grid.y, i / grid.x / grid.y);
    memory.assign(shared_bytes, char(0xa5));
    shared = memory.data();
    run_block(threads, i % 2);
  }
}

void* dynamic_shared() { return shared; }
int lane() { return current % 32; }

int block_barrier(int addend) {
  int& sum = block_sums[block.round % 2];
  sum = (block.arrived ? sum : 0) + addend;
  wait_at(block);
  return sum;
}

const char* warp_exchange(const void* value, size_t bytes) {
  Warp& warp = warps[current / 32];
  char* slots = warp.slots[warp.barrier.round % 2];
  if (warp.barrier.arrived == 0) std::memset(slots, 0, 32 * kSlotBytes);
  std::memcpy(slots + lane() * kSlotBytes, value, bytes);
  wait_at(warp.barrier);
  return slots;
}

}  // namespace shim
