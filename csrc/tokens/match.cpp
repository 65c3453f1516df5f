#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "common/parallel.h"
#include "tokens/lanes.h"
#include "tokens/tokens.h"

namespace insearch {
namespace {

using namespace tokens;

constexpr float kFullSum = 255 - kNibbles / 2;  // so that a sum of rounded entries fits a byte

std::vector<Tables> tabulate(const QueryTokens& query) {
  float signs[4][16];
  for (int at = 0; at < 4 * 16; ++at) signs[at / 16][at % 16] = at % 16 >> at / 16 & 1 ? 1 : -1;
  std::vector<Tables> tables((query.size + kQueries - 1) / kQueries);
  for (int64_t token = 0; token < query.size; ++token) {
    const float* vector = query.vectors + token * kSignatureBits;
    float lengths[16] = {1e-20f}, entries[kNibbles * 16];
    for (int first = 0; first < kSignatureBits; first += 16) {
      for (int lane = 0; lane < 16; ++lane) lengths[lane] += std::abs(vector[first + lane]);
    }
    const float scale = kFullSum / std::accumulate(lengths, lengths + 16, 0.f);
    for (int n = 0; n < kNibbles; ++n) {
#pragma GCC unroll 1
      for (int code = 0; code < 16; ++code) {
        float sum = 0;
        for (int bit = 0; bit < 4; ++bit) {
          const float value = vector[4 * n + bit] * signs[bit][code];
          sum += value > 0 ? value : 0;
        }
        entries[16 * n + code] = sum * scale + 0.5f;
      }
    }
    uint8_t bytes[kNibbles * 16];
    std::copy_n(entries, sizeof bytes, bytes);
    Tables& own = tables[token / kQueries];
    for (int n = 0; n < kNibbles; ++n) std::memcpy(own.values[n][token % kQueries], bytes + 16 * n, 16);
  }
  return tables;
}

// From each token to its neighbour on one side. Without one, it is to itself and farther than any match could be.
struct Step {
  std::vector<int32_t> to;
  std::vector<float> x, y;

  Step(const QueryTokens& query, int side) {
    for (int32_t token = 0; token < query.size; ++token) {
      const int32_t next = query.next[2 * token + side];
      to.push_back(next < 0 ? token : next);
      x.push_back(next < 0 ? 1e6f : query.points[2 * next] - query.points[2 * token]);
      y.push_back(query.points[2 * to.back() + 1] - query.points[2 * token + 1]);
    }
  }
};

// What is worked out once for all pictures.
struct Prepared {
  std::vector<Tables> tables;
  std::vector<Step> steps;
  std::vector<float> damping;  // by the size of a crowd

  explicit Prepared(const QueryTokens& query) : steps{{query, 0}, {query, 1}}, damping(query.size + 1) {
    vectorised([&] { tables = tabulate(query); });
    for (int64_t crowd = 1; crowd <= query.size; ++crowd) damping[crowd] = std::pow(float(crowd), -query.crowding);
  }
};

// The last block is filled up with copies of the last token.
std::vector<Block> transpose(const Signature* signatures, int count) {
  std::vector<Block> blocks((count + kBlock - 1) / kBlock);
  for (size_t b = 0; b < blocks.size(); ++b) {
    uint32_t quarters[4][kBlock];
    for (int token = 0; token < kBlock; ++token) {
      uint32_t own[4];
      std::memcpy(own, signatures + std::min<size_t>(b * kBlock + token, count - 1), sizeof own);
      for (int quarter = 0; quarter < 4; ++quarter) quarters[quarter][token] = own[quarter];
    }
    for (int n = 0; n < kNibbles; ++n) {
      for (int token = 0; token < kBlock; ++token)
        blocks[b].nibbles[n][token] = quarters[n / 8][token] >> n % 8 * 4 & 15;
    }
  }
  return blocks;
}

template <class Lanes>
void find_nearest(const std::vector<Tables>& tables, int64_t size, const std::vector<Block>& blocks, float* weights,
                  int* nearest) {
  const int64_t stride = blocks.size() * kBlock;
  std::vector<Block> buffer(ceil_div(kQueries * stride, sizeof(Block)));  // for its alignment
  uint8_t* sums = reinterpret_cast<uint8_t*>(buffer.data());
  for (int64_t first = 0; first < size; first += kQueries) {
    for (size_t b = 0; b < blocks.size(); ++b) {
      const Tables* own = &tables[first / kQueries];
      asm("" : "+r"(own));  // or all the tables would be loaded before this loop, and spilled
      Lanes::add_up(*own, blocks[b], sums + b * kBlock, stride);
    }
    for (int64_t token = first; token < std::min(first + kQueries, size); ++token) {
      const Greatest best = Lanes::greatest(sums + (token - first) * stride, stride);
      nearest[token] = best.at, weights[token] = best.value;
    }
  }
  for (int64_t token = 0; token < size; ++token) {
    const float cosine = std::clamp(weights[token] * (2 / kFullSum) - 1, 0.f, 1.f);
    weights[token] = cosine * cosine * cosine;
  }
}

// The neighbours' matches are gathered first, so that the arithmetic is on whole registers.
void weigh_support(const QueryTokens& query, const std::vector<Step>& steps, const float* weights,
                   const uint32_t* positions, float* support) {
  constexpr int kRun = 64;
  std::fill_n(support, query.size, 0.f);
  for (const Step& step : steps) {
    for (int64_t first = 0; first < query.size; first += kRun) {
      const int size = int(std::min<int64_t>(kRun, query.size - first));
      int32_t theres[kRun];
      float theirs[kRun];
      for (int i = 0; i < size; ++i) theres[i] = positions[step.to[first + i]], theirs[i] = weights[step.to[first + i]];
      const float *x = &step.x[first], *y = &step.y[first];
      for (int i = 0; i < size; ++i) {
        const int32_t here = positions[first + i], there = theres[i];
        const float per_unit = 4.f / std::max(here >> 20 & 4095, 1);
        const float across = ((there & 1023) - (here & 1023)) * per_unit - x[i];
        const float down = ((there >> 10 & 1023) - (here >> 10 & 1023)) * per_unit - y[i];
        const float near = 1 - (across * across + down * down) / 16;
        const float root = near > 0 ? near : 0, square = root * root;  // its 8th power stands for exp
        theirs[i] = std::sqrt(weights[first + i] * theirs[i]) * square * square * square * square;
      }
      for (int i = 0; i < size; ++i) support[first + i] += theirs[i];
    }
  }
}

template <class Lanes>
void match_picture(const QueryTokens& query, const Prepared& prepared, const StoredTokens& stored, int64_t picture,
                   const TokenMatches& out) {
  const int64_t first = stored.starts[picture], row = picture * query.size;
  const int count = int(stored.starts[picture + 1] - first);
  std::vector<int> nearest(query.size);
  find_nearest<Lanes>(prepared.tables, query.size, transpose(stored.signatures + first, count), out.weights + row,
                      nearest.data());
  std::vector<float> taken(count);
  std::vector<int> crowds(count);
  for (int64_t view = 0; view < query.view_count; ++view) {
    const int64_t begin = query.views[view], end = query.views[view + 1];
    const float share = 1.f / (end - begin);
    std::fill(crowds.begin(), crowds.end(), 0);
    for (int64_t token = begin; token < end; ++token) ++crowds[nearest[token]];
    for (int64_t token = begin; token < end; ++token) {
      out.nearest[row + token] = stored.positions[first + nearest[token]];
      out.weights[row + token] *= prepared.damping[crowds[nearest[token]]];
      taken[nearest[token]] += out.weights[row + token] * share;
    }
  }
  weigh_support(query, prepared.steps, out.weights + row, out.nearest + row, out.support + row);
  float* region = out.regions + picture * kSignatureBits;
  std::fill_n(region, kSignatureBits, 0.f);
  add_signs(stored.signatures + first, taken.data(), count, region);
}

}  // namespace

void match_tokens(const QueryTokens& query, const StoredTokens& stored, const TokenMatches& out) {
  const Prepared prepared(query);
  parallel_for(stored.pictures, 4, [&](int64_t begin, int64_t end) {
    with_lanes_of<PortableLanes, struct NeonLanes, struct Avx2Lanes, struct Avx512Lanes>([&](auto lanes) {
      for (int64_t picture = begin; picture < end; ++picture) {
        match_picture<decltype(lanes)>(query, prepared, stored, picture, out);
      }
    });
  });
}

}  // namespace insearch
