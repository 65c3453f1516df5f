// Signatures: bit b of a descriptor x in word w is set where projection[b] . (x - origins[w]) > 0. The arithmetic is
// in whole numbers, so every processor gives the same bits.
#pragma once

#include <cstdint>
#include <memory>

namespace insearch {

constexpr int kMostSignedDimensions = 1024;  // with projections within 2^12, a sum fits 32 bits

struct Projection {
  const uint8_t* origins;  // [words][dimensions]
  const int16_t* weights;  // [kSignatureBits][dimensions]
  int64_t words;
  int dimensions;
};

// Holds the projection where its device can read it. The host's arrays must outlive it.
class Signer {
 public:
  explicit Signer(const Projection& projection);
  ~Signer();
  // Each of `count` descriptors has `k` words, and 16 bytes out for each. Only the descriptors may be `on_gpu`.
  void sign(const uint8_t* descriptors, bool on_gpu, const uint32_t* words, int64_t count, int k,
            uint8_t* signatures) const;

  const Projection projection;

 private:
  struct Resident;
  std::unique_ptr<Resident> resident_;
};

}  // namespace insearch
