#pragma once

#include <string>

namespace insearch {

// Readies the first visible card and returns its name and memory. Throws DeviceError with the reason if it can't run.
std::string open_card();

}  // namespace insearch
