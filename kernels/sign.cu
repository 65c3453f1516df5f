// The signatures of csrc/signed/sign.h. A block takes eight residuals, which lie in shared memory, and a thread one bit
// of each, so that a weight of the projection is loaded once for the eight.
#include <vector>

#include "common/parallel.h"
#include "signed/sign.h"
#include "signed/signed.h"
#include "staging.cuh"

namespace insearch {
namespace {

constexpr int kResiduals = 8;
constexpr int64_t kBatch = 32768;  // descriptors

// `columns` is the projection transposed.
__global__ void __launch_bounds__(kSignatureBits)
    sign_residuals(const uint8_t* descriptors, const uint32_t* words, int64_t size, int k, const uint8_t* origins,
                   const int16_t* columns, int dimensions, uint32_t* signatures) {
  __shared__ int16_t residuals[kMostSignedDimensions][kResiduals];
  const int64_t first = int64_t(blockIdx.x) * kResiduals;
  for (int r = 0; r < kResiduals; ++r) {
    const int64_t at = first + r < size ? first + r : first;
    const uint8_t *descriptor = descriptors + at / k * dimensions, *origin = origins + int64_t(words[at]) * dimensions;
    for (int i = threadIdx.x; i < dimensions; i += kSignatureBits) residuals[i][r] = int16_t(descriptor[i] - origin[i]);
  }
  __syncthreads();
  int sums[kResiduals] = {};
  for (int i = 0; i < dimensions; ++i) {
    const int weight = columns[i * kSignatureBits + threadIdx.x];
#pragma unroll
    for (int r = 0; r < kResiduals; ++r) sums[r] += residuals[i][r] * weight;
  }
#pragma unroll
  for (int r = 0; r < kResiduals; ++r) {
    const uint32_t bits = __ballot_sync(kAllLanes, sums[r] > 0);
    if (threadIdx.x % kWarp == 0 && first + r < size)
      signatures[((first + r) * kSignatureBits + threadIdx.x) / kWarp] = bits;
  }
}

}  // namespace

struct Signer::Resident {
  DeviceArray<uint8_t> origins;
  DeviceArray<int16_t> columns;
};

Signer::Signer(const Projection& projection) : projection(projection) {
  const int dimensions = projection.dimensions;
  std::vector<int16_t> columns(kSignatureBits * dimensions);
  for (size_t i = 0; i < columns.size(); ++i) {
    columns[i] = projection.weights[i % kSignatureBits * dimensions + i / kSignatureBits];
  }
  resident_.reset(
      new Resident{{projection.origins, size_t(projection.words * dimensions)}, {columns.data(), columns.size()}});
  synchronize();
}

Signer::~Signer() = default;

void Signer::sign(const uint8_t* descriptors, bool on_gpu, const uint32_t* words, int64_t count, int k,
                  uint8_t* signatures) const {
  const int dimensions = projection.dimensions;
  shrinking(std::min(count, kBatch), [&](int64_t batch) {
    parallel_for(count, batch, [&](int64_t begin, int64_t end) {
      const int64_t size = (end - begin) * k;
      const DeviceArray<uint8_t> values(on_gpu ? 0 : (end - begin) * dimensions), bits(size * sizeof(Signature));
      const DeviceArray<uint32_t> gpu_words(size);
      Staging staging;
      staging.upload(values.data(), descriptors + begin * dimensions, values.size());
      staging.upload(gpu_words.data(), words + begin * k, size * sizeof(uint32_t));
      launch(sign_residuals, ceil_div(size, kResiduals), kSignatureBits, 0,
             on_gpu ? descriptors + begin * dimensions : values.data(), gpu_words.data(), size, k,
             resident_->origins.data(), resident_->columns.data(), dimensions,
             reinterpret_cast<uint32_t*>(bits.data()));
      bits.download(signatures + begin * k * sizeof(Signature), bits.size());
    });
  });
}

}  // namespace insearch
