// What only the modules with a GPU have.
#pragma once

#include <cstdint>
#include <string>

#include "common/rank_key.h"

namespace insearch {

// Readies the first visible GPU and returns its name and memory. Throws DeviceError with the reason if it can't run.
std::string open_gpu();

// Segments that stay on the GPU take up to this share of the memory that would be free without them.
void set_resident_share(double share);

// With what the pool holds for reuse.
size_t free_bytes();

// The stream that this thread names to DLPack, for the array's library to put behind the work that writes the array.
// It isn't the thread's default stream, which torch refuses.
uintptr_t handover_stream();
// Waits for that stream on the host, since the work that follows may run on any thread's.
void await_handover();

namespace graph {

// `normalise` and `find_neighbours`, for float or double vectors that are on the GPU.
template <class T>
void find_neighbours_in_place(const T* vectors, int64_t size, int64_t dimensions, int64_t k, RankKey* neighbours);

}  // namespace graph
}  // namespace insearch
