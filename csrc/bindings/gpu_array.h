// A caller's C-contiguous array on the GPU. Only the modules with a GPU can make one: kernels/bindings/gpu.cpp.
#pragma once

#include <type_traits>
#include <vector>

#include "bindings/bind.h"

namespace insearch {

struct BorrowedArray {
  enum Code { kSigned, kUnsigned, kFloat };  // DLPack's

  py::object owner;  // keeps the memory
  void* data;
  std::vector<int64_t> shape;
  int code, bits;

  int64_t size() const {
    int64_t size = 1;
    for (int64_t length : shape) size *= length;
    return size;
  }

  template <class T>
  bool holds() const {
    const Code wanted = std::is_floating_point_v<T> ? kFloat : std::is_signed_v<T> ? kSigned : kUnsigned;
    return code == wanted && bits == 8 * sizeof(T);
  }

  template <class T>
  T* values() const {
    require(holds<T>(), "an array on the GPU has the wrong type");
    return static_cast<T*>(data);
  }
};

}  // namespace insearch
