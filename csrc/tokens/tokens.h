// Region matching: each query token's nearest token in each of some pictures, and how well its neighbours agree.
//
// A stored token is a 128-bit signature, the signs of a whitened vector. A query token keeps its magnitudes, and its
// cosine with a signature is estimated as (the sum of |q| where the signs agree - that where they differ) / sum |q|.
// That sum is 32 look-ups in tables of 16 bytes, one for each nibble, so one byte shuffle serves 32 stored tokens
// (Andre, Kermarrec and Le Scouarnec 2015). Rounding the tables to bytes moves a cosine by about 0.015.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "signed/signed.h"

namespace insearch {

constexpr int kMostTokens = 1 << 14;  // of one picture

struct QueryTokens {
  const float* vectors;  // (size, kSignatureBits)
  const float* points;   // (size, 2), in tokens
  const int32_t* next;   // (size, 2): the token to the right and the one below, or -1
  const int64_t* views;  // the tokens of view v are views[v]:views[v + 1]
  int64_t size, view_count;
  float crowding;  // where n tokens of a view match one stored token, each match weighs n^-crowding as much
};

// The tokens of picture p are starts[p]:starts[p + 1]. A position packs, from the low bit up: x and y (10 bits each, in
// units of 1/1024 of the longer side), and the distance between tokens (12 bits, in quarters of a unit).
struct StoredTokens {
  const Signature* signatures;
  const uint32_t* positions;
  const int64_t* starts;
  int64_t pictures;
};

// Each has a row for each picture. A match weighs the cube of its cosine.
struct TokenMatches {
  float* weights;     // (query.size)
  uint32_t* nearest;  // (query.size): the position of the match
  float* support;     // (query.size): over the next tokens, the sum of sqrt(both weights) * exp(-error^2 / 2), the
                      // error being the step between their matches less the step between them, in tokens
  float*
      regions;  // (kSignatureBits): the sum of the matched signatures as +-1, each by its weight over its view's size
};

void match_tokens(const QueryTokens& query, const StoredTokens& stored, const TokenMatches& out);

// For each picture, from the unit direction of its tokens that `matched` an object: the object's box (4), in fractions
// of the longer side, and the mean of the signatures within it as +-1 (kSignatureBits). extent.cpp has the method.
void find_extents(const StoredTokens& stored, const float* matched, double* boxes, float* contents);

// Adds `count` signatures as +-1, each by its weight, to a vector of kSignatureBits.
inline void add_signs(const Signature* signatures, const float* weights, int64_t count, float* vector) {
  static constexpr auto kBits = [] {
    std::array<uint32_t, 32> bits{};
    for (int bit = 0; bit < 32; ++bit) bits[bit] = 1u << bit;
    return bits;
  }();
  for (int first = 0; first < kSignatureBits; first += 64) {
    float sums[64];
    std::copy_n(vector + first, 64, sums);
    for (int64_t token = 0; token < count; ++token) {
      const uint64_t bits = first ? signatures[token].high : signatures[token].low;
      const uint32_t low = bits, high = bits >> 32;
      const float weight = weights[token];
#pragma GCC unroll 1
      for (int bit = 0; bit < 32; ++bit) {
        sums[bit] += low & kBits[bit] ? weight : -weight;
        sums[32 + bit] += high & kBits[bit] ? weight : -weight;
      }
    }
    std::copy_n(sums, 64, vector + first);
  }
}

}  // namespace insearch
