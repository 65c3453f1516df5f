// Signatures: bit b of a descriptor x in word w is set where projection[b] . (x - origins[w]) > 0. The arithmetic is
// in whole numbers, so every processor gives the same bits.
#pragma once

#include <cstdint>

namespace insearch {

constexpr int kMostSignedDimensions = 1024;  // with projections within 2^12, a sum fits 32 bits

// projection is (kSignatureBits, dimensions); each of `count` descriptors has `k` words, and 16 bytes out for each.
void sign(const uint8_t* descriptors, const uint32_t* words, int64_t count, int k, const uint8_t* origins,
          const int16_t* projection, int dimensions, uint8_t* signatures);

}  // namespace insearch
