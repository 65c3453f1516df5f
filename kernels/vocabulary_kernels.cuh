// The kernels of the forest's search; csrc/vocabulary/forest.h gives the method.
//
// A *visit* is one descriptor with one node that it kept, numbered descriptor * parents + rank. For each level the
// visits are sorted by node into groups of 16, so that a warp scores a group against the node's children as one small
// product on the tensor cores. The 16-bit scores go to memory, visit by visit, with the least of each tile; a warp then
// selects from each descriptor's row, and reads only the tiles that can matter. Atomics decide only the order within a
// node, on which no result depends.
#pragma once

#include <type_traits>
#include <vocabulary_mma.cuh>

#include "runtime.cuh"
#include "vocabulary/forest.h"

namespace insearch::vocabulary {

constexpr int kBlock = 256;
constexpr int kGroup = 16;
using Key = unsigned long long;  // distance << 32 | word

struct Codes {
  uint8_t* shifted;  // [descriptors][code_dims], q + 64
  int* offsets;
};

// One level's scores, as [visits][tiles] of kTile.
struct Scores {
  uint4* eights;
  uint16_t* lows;  // the least of each tile
};

// The nodes that each descriptor kept in a level.
struct Kept {
  int* nodes;  // [descriptors][most], ascending; null above the first level
  int most;

  __device__ int node(int visit) const { return nodes ? nodes[visit] : 0; }
};

__device__ inline int64_t thread_index() { return int64_t(blockIdx.x) * kBlock + threadIdx.x; }
__device__ inline int warp_index() { return thread_index() / kWarp; }
__device__ inline int lane_index() { return threadIdx.x % kWarp; }

// A warp for each descriptor, and a lane for every 32nd component of its code.
template <class T>
__global__ void encode(Encoder encoder, Rows descriptors, Codes codes) {
  constexpr int kRun = 128;
  __shared__ int2 shared[kBlock / kWarp][kRun / 2];
  const int i = warp_index(), lane = lane_index(), code_dims = encoder.code_dims;
  if (i >= descriptors.count) return;
  int2* values = shared[threadIdx.x / kWarp];
  int8_t* code = reinterpret_cast<int8_t*>(codes.shifted) + size_t(i) * code_dims;
  int squared_norm = 0;
  for (int j = lane; j < code_dims; j += kWarp) {
    unsigned sum = 0;
    for (int first = 0; first < descriptors.dims; first += kRun) {
      __syncwarp();
      for (int d = first + lane; d < first + kRun; d += kWarp) {
        reinterpret_cast<int*>(values)[d - first] =
            d < descriptors.dims ? fixed_point(descriptors.row<T>(i)[d], encoder.mean[d], encoder.scale) : 0;
      }
      __syncwarp();
      const int* weights = reinterpret_cast<const int*>(encoder.projection) + first / 2 * code_dims + j;
      const int pairs = ceil_div(min(kRun, descriptors.dims - first), 2);
#pragma unroll 8
      for (int p = 0; p < pairs; ++p) {
        const int both = weights[p * code_dims];
        sum += values[p].x * int16_t(both) + values[p].y * (both >> 16);
      }
    }
    code[j] = code_component(sum);
    squared_norm += code[j] * code[j];
  }
  squared_norm = warp_sum(squared_norm);
  int final_norm = 0;
  for (int j = lane; j < code_dims; j += kWarp) {
    const int component = squared_norm > kCodeNorm * kCodeNorm ? shortened(code[j], squared_norm) : code[j];
    final_norm += component * component;
    code[j] = component + kCodeShift;
  }
  final_norm = warp_sum(final_norm);
  if (lane == 0) codes.offsets[i] = score_offset(final_norm);
}

// The three steps of the sort by node. `places` counts each node's visits, and then says where its groups start.
__global__ void count_visits(const int* nodes, int visits, int* places, int* ranks) {
  if (const int64_t visit = thread_index(); visit < visits) ranks[visit] = atomicAdd(places + nodes[visit], 1);
}

__global__ void reserve_groups(int* places, int nodes, int* total) {
  const int64_t node = thread_index();
  if (node < nodes && places[node]) places[node] = atomicAdd(total, ceil_div(places[node], kGroup) * kGroup);
}

__global__ void place_visits(const int* nodes, int visits, const int* places, const int* ranks, int* grouped) {
  if (const int64_t visit = thread_index(); visit < visits) grouped[places[nodes[visit]] + ranks[visit]] = visit;
}

// Calls body(j, score) for each of eight scores.
template <class Body>
__device__ inline void for_each_score(uint4 eight, Body body) {
  const unsigned pairs[4] = {eight.x, eight.y, eight.z, eight.w};
#pragma unroll
  for (int j = 0; j < 8; ++j) body(j, int(j % 2 ? pairs[j / 2] >> 16 : pairs[j / 2] & 0xffff));
}

// Eight scores of one row, from the four products of a tile. `real` of them belong to nodes, and the rest are padding.
__device__ inline uint4 pack_scores(const int (&dots)[4][4], int row, int offset, uint4 biases, int real) {
  const unsigned bias_pairs[4] = {biases.x, biases.y, biases.z, biases.w};
  unsigned pairs[4];
#pragma unroll
  for (int p = 0; p < 4; ++p) {
    const unsigned low = offset + bias_pairs[p] - dots[p % 2 * 2][2 * row + p / 2];
    const unsigned high = offset + (bias_pairs[p] >> 16) - dots[p % 2 * 2 + 1][2 * row + p / 2];
    pairs[p] = (low & 0xffff) | high << 16;
    if (real < 8) pairs[p] |= 2 * p >= real ? ~0u : 2 * p + 1 >= real ? 0xffff0000 : 0;
  }
  return make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
}

// A warp for each group of visits; -1 pads a group, and without `grouped` the visits are taken in order. Product j of a
// tile takes node 4 g + j as its column g, so that lane 4 g + t reads 16 bytes at a time, and ends with nodes 8 t to
// 8 t + 7, which it stores at once.
template <int kFixedDims>
__global__ void score(Level level, int any_dims, Codes codes, Kept parents, const int* grouped, int places,
                      Scores scores) {
  const int code_dims = kFixedDims ? kFixedDims : any_dims, width = ceil_div(level.fanout, kTile) * kTile;
  const int start = warp_index() * kGroup, g = lane_index() / 4, t = lane_index() % 4;
  auto visit_at = [&](int place) { return place >= places ? -1 : grouped ? grouped[place] : place; };
  const int leader = visit_at(start);
  if (leader < 0) return;
  const int visits[2] = {visit_at(start + g), visit_at(start + g + 8)};
  const int rows[2] = {max(visits[0], 0) / parents.most, max(visits[1], 0) / parents.most};
  const int offsets[2] = {codes.offsets[rows[0]], codes.offsets[rows[1]]};
  const uint2* __restrict__ upper = reinterpret_cast<const uint2*>(codes.shifted + size_t(rows[0]) * code_dims) + t;
  const uint2* __restrict__ lower = reinterpret_cast<const uint2*>(codes.shifted + size_t(rows[1]) * code_dims) + t;
  const size_t first_node = size_t(parents.node(leader)) * level.fanout;
  for (int first = 0; first < width; first += kTile) {
    const uint4* tile = reinterpret_cast<const uint4*>(level.codes + (first_node + first) * code_dims) + 16 * t + g;
    int dots[4][4] = {};
#pragma unroll 2
    for (int step = 0; step < code_dims / 32; ++step) {
      const uint2 a = __ldg(upper + 4 * step), b = __ldg(lower + 4 * step);
      const uint4 even = __ldg(tile + 64 * step), odd = __ldg(tile + 64 * step + 8);
      multiply_add(a, b, make_uint2(even.x, odd.x), dots[0]);
      multiply_add(a, b, make_uint2(even.y, odd.y), dots[1]);
      multiply_add(a, b, make_uint2(even.z, odd.z), dots[2]);
      multiply_add(a, b, make_uint2(even.w, odd.w), dots[3]);
    }
    const uint4 biases = __ldg(reinterpret_cast<const uint4*>(level.biases + first_node + first) + t);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const uint4 eight = pack_scores(dots, row, offsets[row], biases, level.fanout - first - 8 * t);
      int low = kWorstScore;
      for_each_score(eight, [&](int, int score) { low = min(low, score); });
      for (int step = 1; step < 4; step *= 2) low = min(low, __shfl_xor_sync(kAllLanes, low, step));
      if (visits[row] < 0) continue;
      const size_t at = size_t(visits[row]) * (width / kTile) + first / kTile;
      scores.eights[4 * at + t] = eight;
      if (t == 0) scores.lows[at] = low;
    }
  }
}

// A bit for each score of a tile that is no more than `limit`.
__device__ inline unsigned at_most(const uint4* tile, int limit) {
  unsigned bits = 0;
#pragma unroll
  for (int e = 0; e < kTile / 8; ++e) {
    for_each_score(tile[e], [&](int j, int score) {
      if (score <= limit) bits |= 1u << (8 * e + j);
    });
  }
  return bits;
}

// The sum of `value` over the lanes before this one.
__device__ inline int sum_before(int value) {
  int sum = value;
  for (int step = 1; step < kWarp; step *= 2) {
    const int other = __shfl_up_sync(kAllLanes, sum, step);
    if (lane_index() >= step) sum += other;
  }
  return sum - value;
}

// A warp for each descriptor, and a lane for every 32nd tile: fills the descriptor's row of `kept` with the nodes that
// the beam keeps, and then -1. A lane's first tile stays in registers, which is all of them in the upper levels.
__global__ void select(Scores scores, int descriptors, int fanout, Kept parents, Beam beam, Kept kept) {
  const int i = warp_index(), lane = lane_index();
  if (i >= descriptors) return;
  const int tiles_each = ceil_div(fanout, kTile), tiles = parents.most * tiles_each;
  const uint4* row = scores.eights + size_t(i) * tiles * 4;
  const uint16_t* lows = scores.lows + size_t(i) * tiles;
  const uint4* own = row + 4 * min(lane, tiles - 1);
  const uint4 held[4] = {own[0], own[1], own[2], own[3]};
  auto in_tile = [&](int tile, int limit) {
    return tile < tiles && lows[tile] <= limit ? at_most(row + 4 * tile, limit) : 0;
  };
  int best = kWorstScore;
  for (int tile = lane; tile < tiles; tile += kWarp) best = min(best, int(lows[tile]));
  const Cut cut = find_cut(beam, warp_least(best), [&](int limit) {
    int count = lane < tiles ? __popc(at_most(held, limit)) : 0;
    for (int tile = lane + kWarp; tile < tiles; tile += kWarp) count += __popc(in_tile(tile, limit));
    return int(warp_sum(count));
  });
  int* out = kept.nodes + size_t(i) * kept.most;
  for (int tile = lane, written = 0, ties = cut.ties; written < cut.wanted; tile += kWarp) {
    unsigned chosen = in_tile(tile, cut.limit);
    if (!__any_sync(kAllLanes, chosen)) continue;
    if (cut.ties < cut.wanted) {
      unsigned tied = chosen & ~in_tile(tile, cut.limit - 1);
      int allowed = ties - sum_before(__popc(tied));
      ties -= warp_sum(__popc(tied));
      for (; tied && allowed > 0; --allowed) tied &= tied - 1;
      chosen &= ~tied;
    }
    int at = written + sum_before(__popc(chosen));
    written += warp_sum(__popc(chosen));
    if (!chosen) continue;
    const int first_node = parents.node(i * parents.most + tile / tiles_each) * fanout + tile % tiles_each * kTile;
    for (; chosen && at < cut.wanted; chosen &= chosen - 1) out[at++] = first_node + __ffs(chosen) - 1;
  }
  for (int at = cut.wanted + lane; at < kept.most; at += kWarp) out[at] = -1;
}

// kSumLanes lanes for each descriptor and word of its shortlist; without a shortlist, for every word.
template <class D, class C>
__global__ void measure(Forest forest, Rows descriptors, Kept shortlists, Key* keys) {
  constexpr bool kIntegers = std::is_integral_v<D> && std::is_integral_v<C>;
  const int pair = thread_index() / kSumLanes, i = pair / shortlists.most, part = threadIdx.x % kSumLanes;
  const int node = i >= descriptors.count ? -1 : shortlists.nodes ? shortlists.nodes[pair] : pair % shortlists.most;
  const int word = node < 0 || !shortlists.nodes ? node : forest.word_of(node);
  std::conditional_t<kIntegers, int, float> sum = 0;
#pragma unroll 8
  for (int d = part; word >= 0 && d < descriptors.dims; d += kSumLanes) {
    const auto difference = descriptors.row<D>(i)[d] - forest.centroids.row<C>(word)[d];
    if constexpr (kIntegers) {
      sum += difference * difference;
    } else {
      sum = add_square(sum, difference);
    }
  }
  for (int step = kSumLanes / 2; step > 0; step /= 2) sum += __shfl_xor_sync(kAllLanes, sum, step);
  if (part == 0 && i < descriptors.count) keys[pair] = word < 0 ? ~Key(0) : Key(__float_as_uint(sum)) << 32 | word;
}

// A warp for each descriptor: its k least distinct keys, in order.
__global__ void rank(const Key* keys, int descriptors, int listed, int k, int32_t* words, float* distances) {
  const size_t i = warp_index();
  if (i >= size_t(descriptors)) return;
  Key from = 0;
  for (int r = 0; r < k; ++r) {
    Key least = ~Key(0);
    for (int j = lane_index(); j < listed; j += kWarp) {
      const Key key = keys[i * listed + j];
      if (key >= from && key < least) least = key;
    }
    const unsigned distance = warp_least(least >> 32), word = warp_least(least >> 32 == distance ? least : ~0u);
    const bool found = word != ~0u;  // only a damaged forest has too few words
    if (found) from = (Key(distance) << 32 | word) + 1;
    if (lane_index() == 0) {
      words[i * k + r] = found ? word : 0;
      distances[i * k + r] = found ? __uint_as_float(distance) : INFINITY;
    }
  }
}

}  // namespace insearch::vocabulary
