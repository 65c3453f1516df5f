// Uninitialised memory for the large arrays of one call.
#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <memory>

#include "common/host_device.h"

namespace insearch::graph {

template <class T>
using Buffer = std::unique_ptr<T[], void (*)(void*)>;

// Asks for huge pages: faulting in small ones would take a quarter of the time that a small graph does.
template <class T>
Buffer<T> allocate(size_t count) {
  constexpr size_t kHugePage = 2 << 20, kLine = 64;
  const size_t unit = count * sizeof(T) > kHugePage / 2 ? kHugePage : kLine;
  const size_t bytes = ceil_div(count * sizeof(T) + 1, unit) * unit;
  void* memory = std::aligned_alloc(unit, bytes);
  if (!memory) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  if (unit == kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return {static_cast<T*>(memory), std::free};
}

}  // namespace insearch::graph
