// Services of the operating system that Python lacks.
#include <sys/mman.h>

#include "bindings/bind.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace insearch {
namespace {

struct Mapping {
  void* address;
  size_t size;
  ~Mapping() { munmap(address, size); }
};

// Python's mmap holds a file descriptor for each mapping before 3.13, and an index may have more segments than a
// process may have descriptors.
Array<uint8_t> map_file(int descriptor, size_t size) {
  require(size > 0, "it is empty");
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  if (address == MAP_FAILED) {
    PyErr_SetFromErrno(PyExc_OSError);
    throw py::error_already_set();
  }
  const py::capsule owner(new Mapping{address, size}, [](void* mapping) { delete static_cast<Mapping*>(mapping); });
  Array<uint8_t> bytes(size, static_cast<uint8_t*>(address), owner);
  bytes.attr("flags").attr("writeable") = false;
  return bytes;
}

// glibc keeps what a thread has freed for that thread's arena, even after the thread has ended.
void return_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

// By default there are eight for each core, and each keeps up to 64 MB at its end that no trimming returns.
void limit_arenas([[maybe_unused]] int count) {
#ifdef __GLIBC__
  mallopt(M_ARENA_MAX, count);
#endif
}

const Binding memory_binding([](py::module_& module) {
  module.def("map_file", map_file);
  module.def("return_free_memory", return_free_memory);
  module.def("limit_arenas", limit_arenas);
});

}  // namespace
}  // namespace insearch
