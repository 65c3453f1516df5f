// Exact top-k on the CPU, one tile of documents at a time.
//
// A tile's sums stay in the core's own cache while each of the query's runs is decoded into them, and the runs to come
// are prefetched. The sums are then scanned a cache line at a time against a bound on the line's norms, so few norms
// are read. Threads share one query by tiles, and a batch by queries. A sum is added up in word order either way.
#include <algorithm>
#include <atomic>
#include <limits>
#include <mutex>

#include "common/parallel.h"
#include "inverted/index.h"
#include "inverted/lanes.h"

namespace insearch::inverted {
namespace {

// Candidates for the k best. A histogram of their scores raises the bar for the next one in constant time.
class Shortlist {
 public:
  explicit Shortlist(size_t k) : k_(k) {}

  float least() const { return least_; }

  void add(float score, uint32_t document) {
    keys_.push_back(rank_key(score, document));
    const int bin = bin_of(score);
    ++bins_[bin], above_ += bin >= bin_;
  }

  // Documents arrive in order, so one that only equals the k-th best has lost.
  void raise_bar() {
    while (above_ - bins_[bin_] >= k_) above_ -= bins_[bin_++];
    if (bin_) least_ = std::max(least_, same_bits<float>(uint32_t(bin_ + kFirstBin) << kShift));
    if (keys_.size() < 16 * k_ + 1024) return;
    drop_losers();
    if (keys_.size() < 2 * k_) return;
    std::nth_element(keys_.begin(), keys_.begin() + (k_ - 1), keys_.end(), std::greater<>());
    keys_.resize(k_);
    least_ = same_bits<float>(same_bits<uint32_t>(score_of(keys_.back())) + 1);
  }

  // The k best are among these.
  const std::vector<RankKey>& drop_losers() {
    size_t kept = 0;
    for (const RankKey key : keys_) keys_[kept] = key, kept += bin_of(score_of(key)) >= bin_;
    keys_.resize(kept);
    return keys_;
  }

 private:
  // 128 bins an octave, from 2^-16 to 1.
  static constexpr int kShift = 16, kBins = 2048, kFirstBin = (127 - 16) << 7;
  static int bin_of(float score) {
    return std::clamp(int(same_bits<uint32_t>(score) >> kShift) - kFirstBin, 0, kBins - 1);
  }

  size_t k_, above_ = 0;  // candidates in bin_ and higher
  int bin_ = 0;
  float least_ = std::numeric_limits<float>::min();
  uint32_t bins_[kBins] = {};
  std::vector<RankKey> keys_;
};

struct alignas(64) Line {
  float values[kLine];
};

struct Norms {
  std::vector<Line> inverses;  // filled up with zeros to whole lines
  std::vector<float> bounds;   // the largest of each line
};

// One thread's share of one query. It is given tiles in rising order.
template <class Lanes>
class Worker {
 public:
  Worker(const Lists& lists, const Norms& norms, const std::vector<Term>& terms, Shortlist& shortlist)
      : lists_(lists), norms_(norms), terms_(terms), shortlist_(shortlist), pending_(terms.size() + kAhead) {
    thread_local std::vector<Line> sums(kMostTile / kLine);
    sums_ = sums.data();
    std::fill_n(sums_, ceil_div(std::min(lists.tile, lists.documents), kLine), Line{});
    for (const Term& term : terms) __builtin_prefetch(lists.offsets + term.slot);
    for (const Term& term : terms) __builtin_prefetch(lists.bytes + lists.offsets[term.slot]);
    cursors_.reserve(terms.size());
    for (const Term& term : terms) cursors_.push_back(lists.cursor(term.slot));
  }

  void score(int64_t tile) {
    size_t runs = 0;
    for (size_t i = 0; i < cursors_.size(); ++i) {
      const bool found = seek(cursors_[i], tile);
      pending_[runs] = {cursors_[i].fields(), cursors_[i].run(), terms_[i].weight};
      runs += found;
    }
    if (runs == 0) return;
    for (size_t i = 0; i < runs; ++i) {
      for (int line = 0; line < 3; ++line) __builtin_prefetch(pending_[i + kAhead].fields + 64 * line);
      Lanes::add(pending_[i].run, pending_[i].fields, pending_[i].weight, sums_->values);
    }
    const int64_t first = tile * lists_.tile / kLine;
    const int lines = std::min<int64_t>(lists_.tile / kLine, norms_.bounds.size() - first);
    for (int line = 0; line < lines; line += kStretch) {
      collect(sums_ + line, first + line, std::min(kStretch, lines - line));
    }
  }

 private:
  static constexpr int kAhead = 6;      // runs
  static constexpr int kStretch = 128;  // lines

  struct Pending {
    const uint8_t* fields;
    Run run;
    float weight;
  };

  // Moves the candidates among these sums to the shortlist, and clears the sums.
  void collect(Line* sums, int64_t first, int lines) {
    const float least = shortlist_.least();
    const float* bounds = &norms_.bounds[first];
    const Line* inverses = &norms_.inverses[first];
    int hopeful[kStretch], size = 0;
    for (int line = 0; line < lines; ++line) {
      hopeful[size] = line;
      size += Lanes::any_reaches(sums[line].values, bounds[line], least);
    }
    for (int i = 0; i < size; ++i) __builtin_prefetch(inverses + hopeful[i]);
    for (int i = 0; i < size; ++i) {
      const float *sum = sums[hopeful[i]].values, *inverse = inverses[hopeful[i]].values;
      for (uint32_t bits = Lanes::reaching(sum, inverse, least); bits; bits &= bits - 1) {
        const int lane = __builtin_ctz(bits);
        shortlist_.add(std::min(sum[lane] * inverse[lane], 1.f), (first + hopeful[i]) * kLine + lane);
      }
    }
    std::fill_n(sums, lines, Line{});
    shortlist_.raise_bar();
  }

  const Lists& lists_;
  const Norms& norms_;
  const std::vector<Term>& terms_;
  Shortlist& shortlist_;
  std::vector<Cursor> cursors_;
  std::vector<Pending> pending_;
  Line* sums_;
};

class CpuScorer : public Scorer {
 public:
  CpuScorer(const Postings& postings, const float* inverse_norms) : postings_(postings), lists_(postings.lists()) {
    norms_.inverses.resize(ceil_div(lists_.documents, kLine));
    std::copy_n(inverse_norms, lists_.documents, reinterpret_cast<float*>(norms_.inverses.data()));
    for (const Line& line : norms_.inverses)
      norms_.bounds.push_back(*std::max_element(line.values, line.values + kLine));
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
    std::vector<Term> terms(queries.starts[row + 1] - queries.starts[row]);
    terms.resize(postings_.weigh(queries, row, terms.data()));
    std::atomic<int64_t> next_tile{0};
    std::mutex mutex;
    std::vector<RankKey> keys;
    parallel_for(threads, 1, [&](int64_t, int64_t) {
      if (next_tile >= lists_.tiles()) return;
      Shortlist shortlist(results.k);
      score_tiles(terms, next_tile, shortlist);
      const std::vector<RankKey>& best = shortlist.drop_losers();
      std::lock_guard lock(mutex);
      keys.insert(keys.end(), best.begin(), best.end());
    });
    results.write(row, keys.data(), keys.size());
  }

  void score_tiles(const std::vector<Term>& terms, std::atomic<int64_t>& next_tile, Shortlist& shortlist) const {
    const auto work = [&](auto lanes) {
      Worker<decltype(lanes)> worker(lists_, norms_, terms, shortlist);
      for (int64_t tile; (tile = next_tile++) < lists_.tiles();) worker.score(tile);
    };
#if defined(__x86_64__)
    auto body = [&] { work(Avx2Lanes()); };
    if (simd_level() != Simd::portable) return run_avx2(body);
#elif defined(__aarch64__)
    if (simd_level() == Simd::neon) return work(NeonLanes());
#endif
    work(PortableLanes());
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
