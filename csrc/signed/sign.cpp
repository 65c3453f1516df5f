#include "signed/sign.h"

#include <algorithm>
#include <vector>

#include "common/parallel.h"
#include "signed/signed.h"
#include "vocabulary/tiles.h"

namespace insearch {
namespace {

constexpr int kRun = 32;  // the bits that one call of `project` gives
constexpr int kAhead = 4;

struct alignas(64) Weights {
  int16_t weights[kRun][2];
};

}  // namespace

// The projection as `project` reads it: [kSignatureBits / kRun][pairs of dimensions].
struct Signer::Resident {
  std::vector<Weights> runs;
};

Signer::Signer(const Projection& projection) : projection(projection), resident_(new Resident) {
  const int pairs = ceil_div(projection.dimensions, 2);
  resident_->runs.resize(kSignatureBits / kRun * pairs);
  for (int bit = 0; bit < kSignatureBits; ++bit) {
    for (int i = 0; i < projection.dimensions; ++i) {
      Weights& run = resident_->runs[bit / kRun * pairs + i / 2];
      run.weights[bit % kRun][i % 2] = projection.weights[bit * projection.dimensions + i];
    }
  }
}

Signer::~Signer() = default;

void Signer::sign(const uint8_t* descriptors, bool, const uint32_t* words, int64_t count, int k,
                  uint8_t* signatures) const {
  const uint8_t* origins = projection.origins;
  const int dimensions = projection.dimensions, pairs = ceil_div(dimensions, 2);
  const Weights* runs = resident_->runs.data();
  parallel_for(count * k, 512, [&](int64_t begin, int64_t end) {
    vocabulary::with_isa([=](auto isa) {
      alignas(64) int16_t residual[kMostSignedDimensions + 1] = {};
      for (int64_t at = begin; at < end; ++at) {
        const uint8_t* coming = origins + int64_t(words[std::min(at + kAhead, end - 1)]) * dimensions;
        for (int i = 0; i < dimensions; i += 64) __builtin_prefetch(coming + i);
        const uint8_t *descriptor = descriptors + at / k * dimensions,
                      *origin = origins + int64_t(words[at]) * dimensions;
        for (int i = 0; i < dimensions; ++i) residual[i] = int16_t(descriptor[i] - origin[i]);
        for (int run = 0; run < kSignatureBits / kRun; ++run) {
          alignas(64) int32_t sums[kRun];
          isa.project(residual, pairs, runs[run * pairs].weights[0], kRun, sums);
          alignas(64) uint16_t negative[kRun];
          for (int bit = 0; bit < kRun; ++bit) negative[bit] = sums[bit] <= 0;
          const uint32_t bits = isa.at_most(negative, 0);
          std::memcpy(signatures + at * sizeof(Signature) + run * sizeof bits, &bits, sizeof bits);
        }
      }
    });
  });
}

}  // namespace insearch
