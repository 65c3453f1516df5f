// INSEARCH_HD marks arithmetic that the CPU and CUDA kernels share.
#pragma once

#ifdef __CUDACC__
#define INSEARCH_HD __host__ __device__ __forceinline__
#else
#define INSEARCH_HD inline
#endif

namespace insearch {

template <class A, class B>
INSEARCH_HD constexpr auto ceil_div(A a, B b) {
  return (a + b - 1) / b;
}

}  // namespace insearch
