// The errors that native code throws. Python sees them as insearch.InputError and insearch.DeviceError.
#pragma once

#include <stdexcept>

namespace insearch {

struct DeviceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

}  // namespace insearch
