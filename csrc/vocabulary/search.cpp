// The forest's search on the CPU.
//
// A thread takes a batch of descriptors. It routes each through the upper levels, which stay in the cache, and then
// visits the leaves in the order of memory, each with all the descriptors that chose it: a leaf is fetched once for the
// batch, ahead of its turn, and scanned from L1. A descriptor's shortlist is a set that doesn't depend on that order.
#include <algorithm>
#include <numeric>
#include <vector>

#include "common/parallel.h"
#include "vocabulary/forest.h"
#include "vocabulary/tiles.h"
#include "vocabulary/vectors.h"

namespace insearch::vocabulary {
namespace {

// Keeps the k nearest distinct words that it is offered.
class Nearest {
 public:
  Nearest(int k, int32_t* words, float* distances) : k_(k), words_(words), distances_(distances) {
    std::fill_n(words, k, 0);
    std::fill_n(distances, k, INFINITY);
  }

  void offer(int word, float distance) {
    if (distance > distances_[k_ - 1]) return;
    int at = k_;
    while (at > 0 && std::pair(distance, word) < std::pair(distances_[at - 1], words_[at - 1])) --at;
    if (at == k_ || (at > 0 && words_[at - 1] == word && distances_[at - 1] == distance)) return;
    for (int i = k_ - 1; i > at; --i) words_[i] = words_[i - 1], distances_[i] = distances_[i - 1];
    words_[at] = word, distances_[at] = distance;
  }

 private:
  int k_;
  int32_t* words_;
  float* distances_;
};

// Offers the words word_at(0) to word_at(count - 1), at their exact distances from a descriptor.
template <class WordAt>
void measure(const Rows& centroids, const Rows& descriptors, int64_t index, int count, WordAt word_at,
             Nearest nearest) {
  with_type(descriptors, [&](auto descriptor_type) {
    with_type(centroids, [&](auto centroid_type) {
      const auto* descriptor = descriptors.row<decltype(descriptor_type)>(index);
      for (int i = 0; i < count; ++i) {
        const int word = word_at(i);
        nearest.offer(word, squared_distance(descriptor, centroids.row<decltype(centroid_type)>(word), centroids.dims));
      }
    });
  });
}

// Writes the positions, among the first `size` scores, that `beam` keeps, in order, and returns how many they are.
// The scores are padded to whole tiles with kWorstScore, and `kept` has room for them all.
template <class Isa>
int select(const uint16_t* scores, int size, const Beam& beam, int* kept) {
  const int tiles = ceil_div(size, kTile), best = Isa::least(scores, tiles);
  int limit = beam.limit(best), count = Isa::count(scores, tiles, limit);
  const int wanted = std::min(size, std::clamp(count, beam.least, beam.most));
  int low = best;  // fewer than `wanted` scores are under `low`, and `count` are at most `limit`
  if (count < wanted) low = limit + 1, limit = kWorstScore, count = tiles * kTile;
  while (count > wanted && low < limit) {
    const int middle = (low + limit) / 2, within = Isa::count(scores, tiles, middle);
    if (within < wanted) {
      low = middle + 1;
    } else {
      limit = middle, count = within;
    }
  }
  int* end = kept;
  for (int first = 0; first < size; first += 2 * kTile) {
    uint64_t bits = Isa::at_most(scores + first, limit);
    if (first + kTile < size) bits |= uint64_t(Isa::at_most(scores + first + kTile, limit)) << kTile;
    for (; bits; bits &= bits - 1) *end++ = first + __builtin_ctzll(bits);
  }
  if (count > wanted) {
    int ties = wanted - (limit ? Isa::count(scores, tiles, limit - 1) : 0);
    int* to = kept;
    for (const int* from = kept; from != end; ++from) {
      if (scores[*from] < limit || ties-- > 0) *to++ = *from;
    }
  }
  return wanted;
}

template <class Isa, int kFixedDims>  // the length of a code, or 0 for any
class Batch {
 public:
  Batch(const Forest& forest, const Request& request, Rows descriptors)
      : forest_(forest),
        request_(request),
        descriptors_(descriptors),
        size_(descriptors.count),
        last_(forest.depth - 1),
        beam_(request.beams[last_]),
        codes_(size_t(size_) * code_dims()),
        states_(size_),
        shortlists_(new uint64_t[size_t(size_) * beam_.most]),
        leaf_ends_(forest.nodes(last_ - 1) + 1) {
    int widest = forest.levels[0].fanout;
    for (int level = 1; level <= last_; ++level) {
      widest = std::max(widest, (level < last_ ? request.beams[level - 1].most : 1) * forest.levels[level].fanout);
    }
    scores_.resize(widest + kTile), parents_.resize(widest + kTile), children_.resize(widest + kTile);
  }

  void search(int32_t* words, float* distances) {
    for (int i = 0; i < size_; ++i) route(i);
    if (last_ > 0) scan_leaves();
    finish(words, distances);
  }

 private:
  struct State {
    uint16_t offset, limit = kWorstScore;  // no score over `limit` can enter the shortlist
    uint16_t listed = 0, leaves = 0;
  };

  int code_dims() const { return kFixedDims ? kFixedDims : forest_.encoder.code_dims; }
  uint8_t* code(int i) { return &codes_[size_t(i) * code_dims()]; }
  uint64_t* shortlist(int i) { return &shortlists_[size_t(i) * beam_.most]; }  // score << 32 | node, ascending

  void score_children(int i, const Level level, int parent, uint16_t* out) {
    const size_t first = size_t(parent) * level.fanout;
    const int offset = states_[i].offset;
    const uint8_t* own = code(i);
    for (int j = 0; j < level.fanout; j += kTile) {
      Isa::score(own, offset, level.codes + (first + j) * code_dims(), level.biases + first + j, code_dims(), out + j);
    }
  }

  // Leaves in parents_ the nodes of `level` that descriptor i keeps among the children of the `count` that are there.
  int descend(int i, int level, int count) {
    const int fanout = forest_.levels[level].fanout;
    for (int p = 0; p < count; ++p) score_children(i, forest_.levels[level], parents_[p], &scores_[p * fanout]);
    std::fill_n(&scores_[count * fanout], kTile, kWorstScore);
    const int kept = select<Isa>(scores_.data(), count * fanout, request_.beams[level], children_.data());
    if (level > 0) {
      const int bits = __builtin_ctz(fanout);
      for (int c = 0; c < kept; ++c)
        children_[c] = parents_[children_[c] >> bits] << bits | (children_[c] & (fanout - 1));
    }
    parents_.swap(children_);
    return kept;
  }

  void route(int i) {
    states_[i].offset = score_offset(encode<Isa>(forest_.encoder, descriptors_, i, reinterpret_cast<int8_t*>(code(i))));
    std::for_each(code(i), code(i + 1), [](uint8_t& component) { component += kCodeShift; });
    int count = 1;
    parents_[0] = 0;
    for (int level = 0; level < std::max(last_, 1); ++level) count = descend(i, level, count);
    if (last_ == 0) {
      states_[i].listed = count;
      std::copy_n(parents_.begin(), count, shortlist(i));
    } else {
      states_[i].leaves = count;
      leaves_.insert(leaves_.end(), parents_.begin(), parents_.begin() + count);
    }
  }

  // The descriptors that chose each leaf, leaf by leaf; leaf_ends_ says where each leaf's end.
  std::vector<uint16_t> group_by_leaf() {
    for (int leaf : leaves_) ++leaf_ends_[leaf + 1];
    std::partial_sum(leaf_ends_.begin(), leaf_ends_.end(), leaf_ends_.begin());
    std::vector<uint16_t> visitors(leaves_.size() + kAhead);
    const int* leaf = leaves_.data();
    for (int i = 0; i < size_; ++i) {
      for (int j = states_[i].leaves; j > 0; --j) visitors[leaf_ends_[*leaf++]++] = i;
    }
    return visitors;
  }

  void scan_leaves() {
    const std::vector<uint16_t> visitors = group_by_leaf();
    const Level level = forest_.levels[last_];
    const int leaves = leaf_ends_.size() - 1, leaf_bytes = level.fanout * code_dims();
    for (int leaf = 0, next, visit = 0; leaf < leaves; leaf = next) {
      const int end = leaf_ends_[leaf];
      for (next = leaf + 1; next < leaves && leaf_ends_[next] == end;) ++next;
      const int8_t* coming = level.codes + size_t(next) * leaf_bytes;
      const int share = ceil_div(leaf_bytes / 64, std::max(end - visit, 1)) * 64;
      prefetch(level.biases + size_t(next) * level.fanout, level.fanout * sizeof(uint16_t));
      for (int fetched = 0; visit < end; ++visit, fetched += share) {
        if (fetched < leaf_bytes) prefetch(coming + fetched, std::min(share, leaf_bytes - fetched));
        const int ahead = visitors[visit + kAhead];
        prefetch(code(ahead), code_dims()), prefetch(&states_[ahead], 1), prefetch(shortlist(ahead), 1);
        score_children(visitors[visit], level, leaf, scores_.data());
        enlist(visitors[visit], leaf * level.fanout, level.fanout / kTile);
      }
    }
  }

  // Adds the nodes that scores_ holds to descriptor i's shortlist, if they are good enough.
  void enlist(int i, int first_node, int tiles) {
    State& state = states_[i];
    const int least = Isa::least(scores_.data(), tiles);
    if (least > state.limit) return;
    uint64_t* list = shortlist(i);
    int listed = state.listed, limit = beam_.least == 1 ? std::min<int>(state.limit, beam_.limit(least)) : state.limit;
    for (int first = 0; first < tiles * kTile; first += kTile) {
      for (uint32_t bits = Isa::at_most(&scores_[first], limit); bits; bits &= bits - 1) {
        const int position = first + __builtin_ctz(bits);
        const uint64_t key = uint64_t(scores_[position]) << 32 | (first_node + position);
        if (listed == beam_.most && key > list[listed - 1]) continue;
        int at = listed < beam_.most ? listed++ : listed - 1;
        for (; at > 0 && list[at - 1] > key; --at) list[at] = list[at - 1];
        list[at] = key;
      }
    }
    const int reach = beam_.limit(list[0] >> 32);
    while (listed > beam_.least && int(list[listed - 1] >> 32) > reach) --listed;
    state.listed = listed;
    if (listed >= beam_.least) {
      state.limit = listed == beam_.most ? list[listed - 1] >> 32 : std::max<int>(reach, list[listed - 1] >> 32);
    }
  }

  // Three steps, each a few descriptors behind the last, so that a word and then its centroid arrive in time.
  void finish(int32_t* words, float* distances) {
    const size_t k = request_.k;
    auto each_listed = [&](int i, auto step) {
      if (i >= 0 && i < size_) std::for_each(shortlist(i), shortlist(i) + states_[i].listed, step);
    };
    for (int i = -2 * kAhead; i < size_; ++i) {
      each_listed(i + 2 * kAhead, [&](uint64_t key) { prefetch(forest_.words + uint32_t(key), 1); });
      each_listed(i + kAhead,
                  [&](uint64_t& key) { prefetch(forest_.centroids, key = forest_.word_of(uint32_t(key))); });
      if (i < 0) continue;
      measure(
          forest_.centroids, descriptors_, i, states_[i].listed, [&](int j) { return int(shortlist(i)[j]); },
          Nearest(k, words + i * k, distances + i * k));
    }
  }

  static constexpr int kAhead = 4;
  const Forest& forest_;
  const Request& request_;
  const Rows descriptors_;
  const int size_, last_;
  const Beam beam_;
  std::vector<uint8_t> codes_;
  std::vector<State> states_;
  std::unique_ptr<uint64_t[]> shortlists_;
  std::vector<int> leaves_, leaf_ends_, parents_, children_;
  std::vector<uint16_t> scores_;
};

// Large enough that several descriptors visit each leaf, and an equal share for each thread.
int64_t batch_size(const Forest& forest, const Request& request, int64_t descriptors) {
  const int last = forest.depth - 1;
  const int64_t entries = request.beams[last].most + request.beams[std::max(last - 1, 0)].most;
  const int64_t most = std::min(std::clamp<int64_t>(forest.nodes(last - 1), 2048, 32768), (1 << 22) / entries);
  const int64_t batches = ceil_div(descriptors, most * thread_count()) * thread_count();
  return std::max<int64_t>(ceil_div(descriptors, std::max<int64_t>(batches, 1)), 16);
}

void search_exactly(const Rows& centroids, Rows descriptors, size_t k, int32_t* words, float* distances) {
  parallel_for(descriptors.count, (1 << 16) / centroids.count, [&](int64_t begin, int64_t end) {
    vectorised([&] {
      for (int64_t i = begin; i < end; ++i) {
        measure(
            centroids, descriptors, i, centroids.count, [](int word) { return word; },
            Nearest(k, words + i * k, distances + i * k));
      }
    });
  });
}

}  // namespace

struct Searcher::State {
  Forest forest;
};

Searcher::Searcher(const Forest& forest) : state_(new State{forest}) {}
Searcher::~Searcher() = default;

void Searcher::search(Rows descriptors, const Request& request, int32_t* words, float* distances) const {
  const Forest& forest = state_->forest;
  if (request.exact) return search_exactly(forest.centroids, descriptors, request.k, words, distances);
  parallel_for(descriptors.count, batch_size(forest, request, descriptors.count), [&](int64_t begin, int64_t end) {
    with_isa([&](auto isa) {
      auto run = [&](auto batch) { batch.search(words + begin * request.k, distances + begin * request.k); };
      const Rows rows = descriptors.slice(begin, end);
      if (forest.encoder.code_dims == 64) return run(Batch<decltype(isa), 64>(forest, request, rows));
      run(Batch<decltype(isa), 0>(forest, request, rows));
    });
  });
}

}  // namespace insearch::vocabulary
