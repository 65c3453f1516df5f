// The choice of instruction set at run time. The module is built for the baseline of its architecture, and only
// functions marked INSEARCH_AVX2 or INSEARCH_VNNI use more.
#pragma once

#include <string>
#include <vector>

#if defined(__x86_64__)
#define INSEARCH_AVX2 __attribute__((target("avx2,fma,f16c,bmi,bmi2,popcnt")))
#define INSEARCH_VNNI \
  __attribute__((target("avx2,fma,f16c,bmi,bmi2,popcnt,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")))
#endif

namespace insearch {

enum class Simd { portable, neon, avx2, vnni };

std::vector<Simd> supported_simd_levels();  // slowest first
Simd simd_level();                          // the fastest, unless set_simd_level chose another
void set_simd_level(const std::string& name);
const char* simd_name(Simd level);

#if defined(__x86_64__)
template <class Body>
INSEARCH_AVX2 __attribute__((flatten)) void run_avx2(Body& body) {
  body();
}

template <class Body>
INSEARCH_VNNI __attribute__((flatten)) void run_vnni(Body& body) {
  body();
}
#endif

// Runs plain C++, with all that it calls inlined and compiled for the current level.
template <class Body>
void vectorised(Body body) {
#if defined(__x86_64__)
  if (simd_level() == Simd::vnni) return run_vnni(body);
  if (simd_level() == Simd::avx2) return run_avx2(body);
#endif
  body();
}

// Calls body(lanes) with the type for the current level. Those of another architecture need only be declared.
template <class Portable, class Neon, class Avx2, class Vnni, class Body>
void with_lanes_of(Body body) {
#if defined(__x86_64__)
  auto vnni = [&] { body(Vnni()); };
  auto avx2 = [&] { body(Avx2()); };
  if (simd_level() == Simd::vnni) return run_vnni(vnni);
  if (simd_level() == Simd::avx2) return run_avx2(avx2);
#elif defined(__aarch64__)
  if (simd_level() == Simd::neon) return body(Neon());
#endif
  body(Portable());
}

}  // namespace insearch
