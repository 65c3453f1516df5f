// Candidates for a query's k best documents, which its threads share.
//
// A histogram of their scores raises the bar for the next ones in constant time. Only ties, which it can't tell
// apart, need a selection now and then.
#pragma once

#include <algorithm>
#include <atomic>
#include <limits>
#include <mutex>
#include <vector>

#include "common/rank_key.h"

namespace insearch::inverted {

class Shortlist {
 public:
  explicit Shortlist(size_t k) : k_(k) {}

  // A smaller key can't be among the k best.
  RankKey bar() const { return bar_.load(std::memory_order_relaxed); }

  // Takes the keys, unless another thread is here. Waiting for it would put this one to sleep for a tile's time.
  void offer(std::vector<RankKey>& keys) {
    if (keys.empty()) return;
    if (std::unique_lock lock{mutex_, std::try_to_lock}) take(keys);
  }

  void add(std::vector<RankKey>& keys) {
    if (keys.empty()) return;
    std::lock_guard lock(mutex_);
    take(keys);
  }

  // Leaves up to 2k keys, with the k best among them.
  const std::vector<RankKey>& drop_losers() {
    const RankKey least = bar();
    size_t kept = 0;
    for (const RankKey key : keys_) keys_[kept] = key, kept += key >= least;
    keys_.resize(kept);
    if (kept > 2 * k_) {
      std::nth_element(keys_.begin(), keys_.begin() + (k_ - 1), keys_.end(), std::greater<>());
      keys_.resize(k_);
      bar_ = keys_.back();
    }
    return keys_;
  }

 private:
  // 256 bins an octave, for scores from 2^-12 to 1.
  static constexpr int kShift = 32 + 15, kBins = 12 << 8, kFirstBin = (127 - 12) << 8;
  static int bin_of(RankKey key) { return std::clamp(int(key >> kShift) - kFirstBin, 0, kBins - 1); }

  void take(std::vector<RankKey>& keys) {
    keys_.insert(keys_.end(), keys.begin(), keys.end());
    size_t above = above_;
    int bin = bin_;
    for (const RankKey key : keys) ++bins_[bin_of(key)], above += bin_of(key) >= bin;
    while (above - bins_[bin] >= k_) above -= bins_[bin++];
    above_ = above, bin_ = bin;
    if (bin) bar_.store(std::max(bar(), RankKey(bin + kFirstBin) << kShift), std::memory_order_relaxed);
    if (keys_.size() > 16 * k_ + 1024) drop_losers();
    keys.clear();
  }

  const size_t k_;
  std::atomic<RankKey> bar_{rank_key(std::numeric_limits<float>::min(), ~0u)};
  std::mutex mutex_;
  std::vector<RankKey> keys_;
  uint32_t bins_[kBins] = {};
  int bin_ = 0;       // of the k-th best
  size_t above_ = 0;  // keys in that bin and higher
};

}  // namespace insearch::inverted
