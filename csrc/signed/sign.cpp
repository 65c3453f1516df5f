#include "signed/sign.h"

#include <algorithm>

#include "common/parallel.h"
#include "common/simd.h"
#include "signed/signed.h"

namespace insearch {
namespace {

constexpr int kBytes = kSignatureBits / 8;

// Eight dot products at once share the residual's loads. A fixed length lets the compiler unroll them.
template <int kFixed>
void sign_residual(const int16_t* residual, const int16_t* projection, int dimensions, uint8_t* signature) {
  const int length = kFixed ? kFixed : dimensions;
  for (int byte = 0; byte < kBytes; ++byte, projection += 8 * length) {
    int32_t sums[8] = {};
    for (int i = 0; i < length; ++i) {
      for (int bit = 0; bit < 8; ++bit) sums[bit] += residual[i] * projection[bit * length + i];
    }
    signature[byte] = 0;
    for (int bit = 0; bit < 8; ++bit) signature[byte] |= (sums[bit] > 0) << bit;
  }
}

}  // namespace

struct Signer::Resident {};

Signer::Signer(const Projection& projection) : projection(projection) {}
Signer::~Signer() = default;

void Signer::sign(const uint8_t* descriptors, const uint32_t* words, int64_t count, int k, uint8_t* signatures) const {
  const uint8_t* origins = projection.origins;
  const int16_t* weights = projection.weights;
  const int dimensions = projection.dimensions;
  parallel_for(count * k, 512, [&](int64_t begin, int64_t end) {
    vectorised([=] {
      alignas(64) int16_t residual[kMostSignedDimensions];
      for (int64_t at = begin; at < end; ++at) {
        __builtin_prefetch(origins + int64_t(words[std::min(at + 1, end - 1)]) * dimensions);
        const uint8_t *descriptor = descriptors + at / k * dimensions,
                      *origin = origins + int64_t(words[at]) * dimensions;
        for (int i = 0; i < dimensions; ++i) residual[i] = int16_t(descriptor[i] - origin[i]);
        if (dimensions == 128) {
          sign_residual<128>(residual, weights, dimensions, signatures + at * kBytes);
        } else {
          sign_residual<0>(residual, weights, dimensions, signatures + at * kBytes);
        }
      }
    });
  });
}

}  // namespace insearch
