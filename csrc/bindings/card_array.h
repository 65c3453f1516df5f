// A caller's C-contiguous array on the card. Only the modules with a card can make one: kernels/bindings/card.cpp.
#pragma once

#include <type_traits>
#include <vector>

#include "bindings/bind.h"

namespace insearch {

struct CardArray {
  enum Code { kSigned, kUnsigned, kFloat };  // DLPack's

  py::object capsule;  // keeps the memory
  void* data;
  std::vector<int64_t> shape;
  int code, bits;

  template <class T>
  bool holds() const {
    const Code wanted = std::is_floating_point_v<T> ? kFloat : std::is_signed_v<T> ? kSigned : kUnsigned;
    return code == wanted && bits == 8 * sizeof(T);
  }

  template <class T>
  T* values() const {
    require(holds<T>(), "an array on the card has the wrong type");
    return static_cast<T*>(data);
  }
};

}  // namespace insearch
