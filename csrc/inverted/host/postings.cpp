// The word directory, tf-idf weights, and the order of results.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/parallel.h"
#include "common/require.h"
#include "inverted/index.h"

namespace insearch::inverted {
namespace {

struct Weighted {
  uint32_t word, slot, frequency;
  double count;
};

// A row's entries in word order, one for each word.
std::vector<Weighted> canonical_row(const Rows& rows, int64_t row, int64_t vocabulary) {
  std::vector<Weighted> entries(rows.starts[row + 1] - rows.starts[row]);
  bool canonical = true;
  for (size_t i = 0; i < entries.size(); ++i) {
    entries[i] = {uint32_t(rows.words[rows.starts[row] + i]), 0, 0, rows.counts[rows.starts[row] + i]};
    require(entries[i].word < vocabulary, "queries has a column index outside its shape");
    canonical &= i == 0 || entries[i - 1].word < entries[i].word;
  }
  if (canonical) return entries;
  std::sort(entries.begin(), entries.end(), [](const Weighted& a, const Weighted& b) { return a.word < b.word; });
  size_t last = 0;
  for (size_t i = 1; i < entries.size(); ++i) {
    if (entries[i].word == entries[last].word) {
      entries[last].count += entries[i].count;
    } else {
      entries[++last] = entries[i];
    }
  }
  entries.resize(last + 1);
  return entries;
}

// A radix sort by score, a byte at a time, and then each stretch of equal scores by document.
std::vector<RankKey> best_first(const RankKey* unordered, int64_t count) {
  std::vector<RankKey> keys(unordered, unordered + count), dealt(count);
  uint32_t starts[4][257] = {};
  const auto digit = [](RankKey key, int pass) { return uint8_t(~key >> (32 + 8 * pass)); };
  for (const RankKey key : keys) {
    for (int pass = 0; pass < 4; ++pass) ++starts[pass][digit(key, pass) + 1];
  }
  for (int pass = 0; pass < 4; ++pass, keys.swap(dealt)) {
    std::partial_sum(starts[pass], std::end(starts[pass]), starts[pass]);
    for (const RankKey key : keys) dealt[starts[pass][digit(key, pass)]++] = key;
  }
  for (int64_t first = 0, end = 1; first < count; first = end++) {
    while (end < count && keys[end] >> 32 == keys[first] >> 32) ++end;
    if (end - first > 1) std::sort(keys.begin() + first, keys.begin() + end, std::greater<>());
  }
  return keys;
}

}  // namespace

Postings::Postings(const Lists& lists, int64_t bytes, Statistics statistics) : lists_(lists), statistics_(statistics) {
  bool sound = lists.tile >= kLeastTile && lists.tile <= kMostTile && (lists.tile & (lists.tile - 1)) == 0 &&
               lists.documents >= 0 && lists.documents <= kMostTiles * lists.tile && lists.vocabulary >= 0 &&
               bytes >= kPaddingBytes && lists.offsets[lists.slots] == uint64_t(bytes - kPaddingBytes);
  for (int64_t slot = 0; slot < lists.slots; ++slot) {
    sound &= lists.offsets[slot] < lists.offsets[slot + 1] && lists.words[slot] < lists.vocabulary &&
             (slot == 0 || lists.words[slot - 1] < lists.words[slot]);
  }
  require(sound, kDamagedMessage);
  while (lists.vocabulary >> shift_ > lists.slots / 4) ++shift_;
  first_slots_.resize((lists.vocabulary >> shift_) + 2);
  for (int64_t slot = 0; slot < lists.slots; ++slot) ++first_slots_[(uint64_t(lists.words[slot]) >> shift_) + 1];
  std::partial_sum(first_slots_.begin(), first_slots_.end(), first_slots_.begin());
}

uint32_t Postings::slot_of(uint32_t word) const {
  if (lists_.slots == lists_.vocabulary) return word;
  const uint32_t* range = &first_slots_[uint64_t(word) >> shift_];
  const uint32_t* end = lists_.words + range[1];
  const uint32_t* found = std::lower_bound(lists_.words + range[0], end, word);
  return found < end && *found == word ? found - lists_.words : kAbsent;
}

uint32_t Postings::frequency(uint32_t word, uint32_t slot) const {
  if (statistics_.frequencies) return statistics_.frequencies[word];
  return slot == kAbsent ? 0 : lists_.frequencies[slot];
}

double Postings::idf(uint32_t frequency) const {
  return frequency && frequency < statistics_.documents ? std::log(double(statistics_.documents) / frequency) : 0;
}

int64_t Postings::weigh(const Rows& queries, int64_t row, Term* terms) const {
  std::vector<Weighted> entries = canonical_row(queries, row, lists_.vocabulary);
  // Loops of their own, so that the cache misses overlap.
  for (Weighted& entry : entries) entry.slot = slot_of(entry.word);
  for (Weighted& entry : entries) entry.frequency = frequency(entry.word, entry.slot);
  double squares = 0;
  for (Weighted& entry : entries) {
    const double weight = idf(entry.frequency), value = entry.count * weight;
    squares += value * value;
    entry.count = value * weight;
  }
  const double scale = 1 / std::sqrt(squares);
  int64_t size = 0;
  for (const Weighted& entry : entries) {
    if (entry.slot != kAbsent && entry.count > 0) terms[size++] = {entry.slot, float(entry.count * scale)};
  }
  return size;
}

// Each thread owns a range of tiles. It takes a batch of words through them, so that lists and sums both stay in cache.
void Postings::inverse_norms(float* out) const {
  constexpr int64_t kBatch = 4096;
  std::vector<double> squares(lists_.tiles() * lists_.tile);
  const uint32_t mask = lists_.tile - 1;
  parallel_for(lists_.tiles(), ceil_div(lists_.tiles(), thread_count()), [&](int64_t begin, int64_t end) {
    std::vector<std::pair<Cursor, double>> batch;
    for (int64_t first = 0; first < lists_.slots; first += kBatch, batch.clear(), check_interrupt()) {
      for (int64_t slot = first; slot < std::min(first + kBatch, lists_.slots); ++slot) {
        batch.emplace_back(lists_.cursor(slot), idf(frequency(lists_.words[slot], slot)));
      }
      for (int64_t tile = begin; tile < end; ++tile) {
        double* sums = &squares[tile * lists_.tile];
        for (auto& [cursor, weight] : batch) {
          if (!seek(cursor, tile)) continue;
          for_each_posting(cursor.run(), cursor.fields(), [=, idf = weight](uint32_t document, float count) {
            const double value = count * idf;
            sums[document & mask] += value * value;
          });
        }
      }
    }
  });
  for (int64_t i = 0; i < lists_.documents; ++i) {
    out[i] = squares[i] > 0 ? float(std::min(1 / std::sqrt(squares[i]), 1e38)) : 0;
  }
}

void Results::write(int64_t row, const RankKey* unordered, int64_t count) const {
  const std::vector<RankKey> keys = best_first(unordered, count);
  for (int64_t i = 0; i < k; ++i) {
    const RankKey key = i < count ? keys[i] : 0;
    documents[row * k + i] = item_of(key);
    scores[row * k + i] = score_of(key);
  }
}

}  // namespace insearch::inverted
