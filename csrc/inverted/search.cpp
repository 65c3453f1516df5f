// Exact top-k on the CPU, one tile of documents at a time.
//
// A tile's sums stay in the core's own cache while each of the query's runs is decoded into them. Every run lies on a
// page of its own, so runs are prefetched in bursts, whose page walks overlap. The greatest sum of each cache line is
// then tested with a bound on the line's norms, and few norms are read. Threads share one query by tiles, and a batch
// by queries. A sum is added up in word order either way.
#include "common/parallel.h"
#include "inverted/index.h"
#include "inverted/lanes.h"
#include "inverted/shortlist.h"

namespace insearch::inverted {
namespace {

constexpr int kBurst = 64;          // lists or runs whose pages are touched together
constexpr int kAhead = 8;           // runs between a prefetch and its use
constexpr int kStep = 64;           // lines that are scanned and cleared while they are in the first cache
constexpr int kMostStretch = 1024;  // lines that are scanned against one bar; the first stretches are shorter

struct alignas(64) Line {
  float values[kLine];
};

void prefetch_start(const uint8_t* bytes) {
  for (int line = 0; line < 3; ++line) __builtin_prefetch(bytes + sizeof(Line) * line);
}

struct Norms {
  std::vector<Line> inverses;  // filled up with zeros to whole steps
  std::vector<Line> bounds;    // for each block, the largest of each of its lines
};

// What the threads of one query share.
struct Search {
  std::vector<Term> terms;
  std::unique_ptr<Located[]> runs;  // [tile][term], then room for prefetching to read
  Shortlist shortlist;
  std::atomic<int64_t> next_tile{0};

  Search(const Postings& postings, const Rows& queries, int64_t row, int64_t k, int64_t threads)
      : terms(queries.starts[row + 1] - queries.starts[row]), shortlist(k) {
    // One thread weighs the words while the others wake up, which takes as long.
    parallel_for(threads, 1, [&](int64_t turn, int64_t) {
      if (turn == 0) terms.resize(postings.weigh(queries, row, terms.data()));
    });
    const Lists& lists = postings.lists();
    const int64_t size = terms.size(), tiles = lists.tiles();
    runs.reset(new Located[size * tiles + kAhead + kBurst]);
    std::fill_n(&runs[size * tiles], kAhead + kBurst, Located{});
    const auto locate = [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) __builtin_prefetch(lists.offsets + terms[i].slot);
      for (int64_t i = begin; i < end; ++i) __builtin_prefetch(lists.bytes + lists.offsets[terms[i].slot]);
      for (int64_t i = begin; i < end; ++i) prefetch_start(lists.bytes + lists.offsets[terms[i].slot]);
      for (int64_t i = begin; i < end; ++i)
        require(lists.locate(terms[i].slot, tiles, &runs[i], size), kDamagedMessage);
    };
    parallel_for(size, threads > 1 ? kBurst : size, [&](int64_t begin, int64_t end) {
      for (; begin < end; begin += kBurst) locate(begin, std::min(begin + kBurst, end));
    });
  }
};

// One thread's share of one query.
template <class Lanes>
class Worker {
 public:
  Worker(const Lists& lists, const Norms& norms, Search& search) : lists_(lists), norms_(norms), search_(search) {
    thread_local const std::unique_ptr<Line[]> sums(new Line[kReachableSums / kLine]);
    sums_ = sums.get();
    std::fill_n(sums_, std::min<size_t>(lists.tile / kLine, norms.inverses.size()) + 1, Line{});
  }

  void run() {
    int stretch = kStep;
    for (int64_t tile; (tile = search_.next_tile++) < lists_.tiles(); check_interrupt()) {
      if (!add_runs(tile)) continue;
      const int64_t first = tile * lists_.tile / kLine;
      const int lines = std::min<int64_t>(lists_.tile / kLine, norms_.inverses.size() - first);
      for (int line = 0; line < lines; line += stretch, stretch = std::min(2 * stretch, kMostStretch)) {
        collect(sums_ + line, first + line, std::min(stretch, lines - line));
      }
    }
    search_.shortlist.add(found_);
  }

 private:
  // Returns whether the tile has any.
  bool add_runs(int64_t tile) {
    const size_t size = search_.terms.size();
    const Term* terms = search_.terms.data();
    const Located* runs = &search_.runs[tile * size];
    const uint8_t* bytes = lists_.bytes;
    float* sums = sums_->values;
    uint64_t any = 0;
    for (size_t first = 0; first < size; first += kBurst) {
      const size_t end = std::min(first + kBurst, size);
      for (size_t i = first; i < end; ++i) __builtin_prefetch(bytes + runs[i + kAhead].offset() + sizeof(Line));
      for (size_t i = first; i < end; ++i) {
        prefetch_start(bytes + runs[i + kAhead].offset());
        if (runs[i].bits) add_run<Lanes>(runs[i].run(), bytes + runs[i].offset(), terms[i].weight, sums);
        any |= runs[i].bits;
      }
    }
    return any;
  }

  // Moves the candidates among these sums to the shortlist, and clears the sums.
  void collect(Line* sums, int64_t first, int lines) {
    const RankKey bar = search_.shortlist.bar();
    const float least = score_of(bar);
    size_t size = 0;
    for (int line = 0; line < lines; line += kStep) size = set_aside(sums + line, first + line, least, size);
    for (size_t i = 0; i < size; ++i) __builtin_prefetch(&norms_.inverses[hopeful_lines_[i]]);
    for (size_t i = 0; i < size; ++i) {
      const float *sum = hopeful_sums_[i].values, *inverse = norms_.inverses[hopeful_lines_[i]].values;
      for (uint32_t bits = Lanes::reaching(sum, inverse, least); bits; bits &= bits - 1) {
        const int lane = __builtin_ctz(bits);
        const RankKey key = rank_key(std::min(sum[lane] * inverse[lane], 1.f), hopeful_lines_[i] * kLine + lane);
        if (key >= bar) found_.push_back(key);
      }
    }
    search_.shortlist.offer(found_);
  }

  // Copies the lines of one step that may reach `least` after the `size` hopeful ones, and returns their new number.
  // The step's sums are cleared.
  size_t set_aside(Line* sums, int64_t first, float least, size_t size) {
    uint64_t bits = 0;
    for (int line = 0; line < kStep; line += kBlock) {
      const float* bounds = norms_.bounds[(first + line) / kBlock].values;
      bits |= uint64_t(Lanes::lines_reaching(sums[line].values, bounds, least)) << line;
    }
    for (; bits; bits &= bits - 1) {
      const int line = __builtin_ctzll(bits);
      hopeful_sums_[size] = sums[line], hopeful_lines_[size++] = first + line;
    }
    std::fill_n(sums, kStep, Line{});
    return size;
  }

  const Lists& lists_;
  const Norms& norms_;
  Search& search_;
  Line* sums_;
  Line hopeful_sums_[kMostStretch];
  uint32_t hopeful_lines_[kMostStretch];
  std::vector<RankKey> found_;  // not yet in the shortlist
};

class CpuScorer : public Scorer {
 public:
  CpuScorer(const Postings& postings, const float* inverse_norms) : postings_(postings), lists_(postings.lists()) {
    norms_.inverses.resize(ceil_div(lists_.documents, kStep * kLine) * kStep);
    std::copy_n(inverse_norms, lists_.documents, reinterpret_cast<float*>(norms_.inverses.data()));
    norms_.bounds.resize(norms_.inverses.size() / kBlock);
    for (size_t line = 0; line < norms_.inverses.size(); ++line) {
      const float* inverses = norms_.inverses[line].values;
      norms_.bounds[line / kBlock].values[line % kBlock] = *std::max_element(inverses, inverses + kLine);
    }
  }

  void search(const Rows& queries, const Results& results) const override {
    const int64_t threads = thread_count(), sharers = std::min(threads, lists_.tiles());
    // Whole rounds of queries take a thread each. The rest share the threads, if that keeps more of them busy.
    const int64_t rest = queries.size % threads, alone = queries.size - (rest < sharers ? rest : 0);
    parallel_for(alone, 1, [&](int64_t row, int64_t) { search_one(queries, row, 1, results); });
    for (int64_t row = alone; row < queries.size; ++row) search_one(queries, row, sharers, results);
  }

 private:
  void search_one(const Rows& queries, int64_t row, int64_t threads, const Results& results) const {
    Search search(postings_, queries, row, results.k, threads);
    parallel_for(threads, 1, [&](int64_t, int64_t) {
      if (search.next_tile < lists_.tiles()) work(search);
    });
    const std::vector<RankKey>& best = search.shortlist.drop_losers();
    results.write(row, best.data(), best.size());
  }

  // The sums wait on the cache, not on arithmetic, so AVX-512 would add nothing to AVX2.
  void work(Search& search) const {
    with_lanes_of<PortableLanes, struct NeonLanes, struct Avx2Lanes, struct Avx2Lanes>(
        [&](auto lanes) { Worker<decltype(lanes)>(lists_, norms_, search).run(); });
  }

  const Postings& postings_;
  const Lists& lists_;
  Norms norms_;
};

}  // namespace

std::unique_ptr<Scorer> make_scorer(const Postings& postings, const float* inverse_norms) {
  return std::make_unique<CpuScorer>(postings, inverse_norms);
}

}  // namespace insearch::inverted
