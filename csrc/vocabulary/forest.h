// Nearest words through a forest of randomized k-d trees (Silpa-Anan and Hartley, 2008; Philbin et al., 2007).
//
// A vector's *code* is its leading principal components, rotated and rounded to 7 bits. A *score* is half the squared
// distance between two codes. Codes are at most kCodeNorm long, so a score fits 16 bits and may be summed modulo 2^16:
//
//   score(q, c) = offset(q) + bias(c) - (q + 64) . c      offset = |q|^2 / 2 + 1,  bias = |c|^2 / 2 + 64 sum(c)
//
// Every split of a tree falls on a multiple of the leaf size, so a tree is an order of the words, and a subtree is a
// run of that order. Only up to three *levels* of subtrees are kept, each node as the mean of its codes: the children
// of node i are nodes [i * fanout, (i + 1) * fanout) of the next level, and the last level's nodes are the words of
// all the trees. A search scores the children of the nodes that it kept, keeps the nearest (see Beam), and ends by
// measuring the few words that are left exactly. All of this is integer arithmetic or floating point in a fixed
// order, so every device gives the same answer.
//
// Codes lie in tiles of kTile nodes, as [code_dims / 4][kTile][4] bytes: what vpmaddubsw, vpdpbusd and mma read.
//
// A code keeps the components that hold 90% of the words' variance, from 64 to 256 of them. Two trees divide the codes
// into leaves of 64, and up to 256 words are always searched exactly. A new forest tests itself, and widens its search
// if its words are harder to tell apart than SIFT's, so data without structure is slower to search.
//
// The stored arrays (format 1), for W words of D dimensions, codes of C components and T trees:
//     format       int32 (1)                    1
//     centroids    uint8 or float32 (W, D)      the words; all the rest can be grown again from them
//     mean, scale  float32 (D), (1)             in fixed point, x is v = round((x - mean) * scale), within +-8191
//     projection   int16 (ceil(D/2), C, 2)      P[2i + j, c] lies at [i, c, j]; the code is (v P + 2^14) >> 15,
//                                               clipped to +-63 and shortened to a length of at most 180
//     fanouts      int32 (levels)               the children of the root, then of each node of the next level
//     widths       int32 (levels)               the nodes of each level that a search keeps at an effort of 1
//     codes        int8 (tiles, C/4, 32, 4)     component 4i + j of node 32t + n lies at [t, i, n, j]; the first
//                                               level is padded to whole tiles
//     biases       uint16 (tiles, 32)           bias(c) above, modulo 2^16
//     words        int32 (T, nodes)             the word of each node of the last level; a few appear twice
#pragma once

#include <cmath>
#include <cstdint>
#include <memory>

#include "common/host_device.h"

namespace insearch::vocabulary {

constexpr int kTile = 32;
constexpr int kMaxLevels = 3;
constexpr int kMaxFanout = 256;  // below the first level
constexpr int kMaxDims = 4096;
constexpr int kMaxBeam = 8192;
constexpr int kMaxCodeDims = 256;
constexpr int kCodeLimit = 63;  // of one component
constexpr int kCodeShift = 64;  // makes a descriptor's code unsigned
constexpr int kCodeNorm = 180;
constexpr int kProjectionBits = 15;
constexpr int kWorstScore = 0xffff;
constexpr int kSumLanes = 8;

// A C-contiguous matrix of uint8 or float32.
struct Rows {
  const void* data;
  bool bytes;
  int64_t count;
  int dims;

  INSEARCH_HD size_t row_bytes() const { return size_t(dims) * (bytes ? 1 : sizeof(float)); }
  INSEARCH_HD Rows slice(int64_t begin, int64_t end) const {
    return {static_cast<const char*>(data) + begin * row_bytes(), bytes, end - begin, dims};
  }
  template <class T>
  INSEARCH_HD const T* row(int64_t index) const {
    return static_cast<const T*>(data) + index * dims;
  }
};

struct Encoder {
  const float* mean;          // [dims]
  const int16_t* projection;  // [ceil(dims / 2)][code_dims][2]
  float scale;
  int code_dims;  // a multiple of 32
};

struct Level {
  const int8_t* codes;
  const uint16_t* biases;
  int fanout;  // a power of two from kTile up, except in the first level, whose last tile is padded
};

struct Forest {
  Rows centroids;
  Encoder encoder;
  int depth;
  Level levels[kMaxLevels];
  const int32_t* words;  // of each node of the last level

  // A damaged file may name a word that doesn't exist.
  INSEARCH_HD int word_of(int node) const { return uint32_t(words[node]) < centroids.count ? words[node] : 0; }
  int64_t nodes(int level) const { return level < 0 ? 1 : nodes(level - 1) * levels[level].fanout; }
};

// Which nodes of a level a search keeps: those whose score is within reach of the best, but at least the `least` best
// and at most the `most` best. Ties go to the earlier node. Only the last level has a choice; above it, least == most.
struct Beam {
  int least, most;
  int reach;  // in 256ths of the best score

  INSEARCH_HD int limit(int best) const {
    constexpr int kRoundingNoise = 16;
    const int limit = best + (best * reach >> 8) + kRoundingNoise;
    return limit < kWorstScore ? limit : kWorstScore;
  }
};

// The `wanted` best scores are those under `limit` and the first `ties` that equal it.
struct Cut {
  int wanted, limit, ties;
};

// Finds a beam's cut by bisection. count(limit) says how many scores are at most `limit`; there are beam.most or more.
template <class Count>
INSEARCH_HD Cut find_cut(const Beam& beam, int best, Count count) {
  int high = beam.limit(best), within = count(high);
  const int wanted = within < beam.least ? beam.least : within > beam.most ? beam.most : within;
  int low = best, under = 0;  // `under` scores are below `low`, and `within` are at most `high`
  while (within < wanted) {
    low = high + 1, under = within;
    high = 2 * high - best < kWorstScore ? 2 * high - best : kWorstScore;
    within = count(high);
  }
  while (within > wanted && low < high) {
    const int middle = (low + high) / 2, counted = count(middle);
    const bool enough = counted >= wanted;
    high = enough ? middle : high, within = enough ? counted : within;
    low = enough ? low : middle + 1, under = enough ? under : counted;
  }
  return {wanted, high, within > wanted ? wanted - under : wanted};
}

struct Request {
  int k;
  bool exact;  // measure every word, and ignore the beams
  Beam beams[kMaxLevels];
  bool on_gpu = false;  // the descriptors and the results are
};

// Keeps pointers into the forest's arrays, or a copy of them on the GPU.
class Searcher {
 public:
  explicit Searcher(const Forest& forest);
  ~Searcher();

  // Fills [descriptors.count][k] words and squared distances, nearest first and ties by word.
  void search(Rows descriptors, const Request& request, int32_t* words, float* distances) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// A component as the projection takes it: centred, scaled and rounded.
INSEARCH_HD int fixed_point(float value, float mean, float scale) {
  constexpr float kLimit = 8191;
  const float scaled = (value - mean) * scale;
  const float above = scaled > -kLimit ? scaled : -kLimit;
  return int(rintf(above < kLimit ? above : kLimit));
}

INSEARCH_HD int code_component(int projected) {
  const int value = ((projected >> (kProjectionBits - 1)) + 1) >> 1;
  return value < -kCodeLimit ? -kCodeLimit : value > kCodeLimit ? kCodeLimit : value;
}

// A component of a code that is longer than kCodeNorm, once the code is cut to that length.
INSEARCH_HD int shortened(int component, int squared_norm) {
  return component * kCodeNorm / (int(sqrtf(float(squared_norm))) + 1);
}

INSEARCH_HD int score_offset(int squared_norm) { return squared_norm / 2 + 1; }

}  // namespace insearch::vocabulary
