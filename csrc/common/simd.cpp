#include "common/simd.h"

#include <atomic>
#include <stdexcept>

namespace insearch {
namespace {

std::atomic<Simd> current{supported_simd_levels().back()};

}  // namespace

std::vector<Simd> supported_simd_levels() {
  std::vector<Simd> levels{Simd::portable};
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2")) {
    levels.push_back(Simd::avx2);
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni")) {
      levels.push_back(Simd::vnni);
    }
  }
#elif defined(__aarch64__)
  levels.push_back(Simd::neon);
#endif
  return levels;
}

Simd simd_level() { return current.load(std::memory_order_relaxed); }

void set_simd_level(const std::string& name) {
  for (Simd level : supported_simd_levels()) {
    if (name == simd_name(level)) return current.store(level);
  }
  throw std::invalid_argument("this processor has no SIMD level '" + name + "'");
}

const char* simd_name(Simd level) {
  constexpr const char* names[] = {"portable", "neon", "avx2", "avx512-vnni"};
  return names[static_cast<int>(level)];
}

}  // namespace insearch
