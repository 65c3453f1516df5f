#include "inverted/builder.h"

#include <algorithm>
#include <numeric>

#include "common/parallel.h"
#include "common/require.h"

namespace insearch::inverted {
namespace {

using Entry = Builder::Entry;

// A dense run is scored about five times as fast for each field, so it is used from one document in five.
constexpr int kDenseShare = 5;
constexpr float kMostWhole = 1 << 24;
constexpr int kPostingsAt = 2, kHeaderAt = 6;  // in a bucket's record of a run

uint32_t bit_width(uint32_t value) { return value ? 32 - __builtin_clz(value) : 0; }

template <class T>
void store(uint8_t* bytes, T value) {
  memcpy(bytes, &value, sizeof(T));
}

void sort_by_word(const std::vector<Entry>& entries, size_t words, std::vector<Entry>& sorted) {
  std::vector<size_t> starts(words + 1);
  for (const Entry& entry : entries) ++starts[entry.word + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  if (sorted.size() < entries.size()) sorted.resize(entries.size());
  for (const Entry& entry : entries) sorted[starts[entry.word]++] = entry;
}

// Adds up the first word's entries for each document, in place. Returns their new end, and moves `next` past the word.
Entry* merge_duplicates(Entry*& next, const Entry* end) {
  Entry* last = next++;
  for (; next < end && next->word == last->word; ++next) {
    if (next->document == last->document) {
      last->count += next->count;
    } else {
      *++last = *next;
    }
  }
  return last + 1;
}

Run plan_run(const Entry* begin, const Entry* end, int documents) {
  const bool dense = (end - begin) * kDenseShare >= documents;
  uint32_t gaps = 0, counts = 0, next = 0;
  bool whole = true;
  for (const Entry* entry = begin; entry < end; next = entry++->document + 1) {
    const int32_t count = int32_t(std::min(entry->count, kMostWhole));
    whole &= float(count) == entry->count;
    gaps |= entry->document - next;
    counts |= count - !dense;
  }
  const uint32_t count_bits = whole ? bit_width(counts) : kFloat;
  if (dense) return Run::of(ceil_div(documents, kGroup) * kGroup, kDense, count_bits);
  return Run::of(end - begin, bit_width(gaps), count_bits);
}

// `out` has room for 8 bytes more than the run.
void pack_run(Run run, const Entry* begin, const Entry* end, uint8_t* out) {
  uint64_t held = 0;
  uint32_t held_bits = 0, next = 0;
  const auto put = [&](uint64_t field) {
    held |= field << held_bits;
    held_bits += run.width();
    store(out, held);
    out += held_bits / 8;
    held >>= held_bits & ~7u;
    held_bits %= 8;
  };
  for (const Entry* entry = begin; entry < end; next = entry++->document + 1) {
    const uint32_t code =
        run.count_bits() == kFloat ? same_bits<uint32_t>(entry->count) : int32_t(entry->count) - !run.dense();
    for (; run.dense() && next < entry->document; ++next) put(0);
    put(uint64_t(entry->document - next) << run.count_bits() | code);
  }
  for (; run.dense() && next < run.fields(); ++next) put(0);
}

// Calls visit(word, postings, header, bytes of fields) for each run of a bucket.
template <class Visit>
void for_each_run(const std::vector<std::vector<uint8_t>>& tiles, Visit visit) {
  for (const std::vector<uint8_t>& tile : tiles) {
    for (const uint8_t* record = tile.data(); record < tile.data() + tile.size();) {
      const uint32_t bytes = Run::at(record + kHeaderAt).bytes();
      visit(load<uint16_t>(record), load<uint32_t>(record + kPostingsAt), record + kHeaderAt, bytes);
      record += kHeaderAt + kHeaderBytes + bytes;
    }
  }
}

struct Tally {
  uint32_t postings = 0, runs = 0;
  uint64_t bytes = kListHeadBytes;
};

// The size of each word's list, up to the bucket's last word that has one.
std::vector<Tally> tally(const std::vector<std::vector<uint8_t>>& tiles) {
  std::vector<Tally> tallies;
  for_each_run(tiles, [&](size_t word, uint32_t postings, const uint8_t*, uint32_t bytes) {
    if (word >= tallies.size()) tallies.resize(word + 1);
    tallies[word].postings += postings, ++tallies[word].runs, tallies[word].bytes += kHeaderBytes + bytes;
  });
  return tallies;
}

}  // namespace

Builder::Builder(int64_t vocabulary, int tile) : vocabulary_(vocabulary), tile_(tile) {
  require(vocabulary >= 0 && vocabulary <= kMostWords, "the vocabulary is too large");
  require(tile >= kLeastTile && tile <= kMostTile, "the tile size is out of range");
  while (vocabulary >> shift_ > 1024 && shift_ < 16) ++shift_;
  buckets_.resize((vocabulary >> shift_) + 1);
}

void Builder::add(const Rows& rows) {
  require(documents_ + rows.size <= int64_t(kMostTiles) * tile_, "there are too many documents");
  const uint32_t mask = (1u << shift_) - 1;
  for (int64_t row = 0; row < rows.size; ++row) {
    const uint16_t document = documents_ % tile_;
    for (int64_t i = rows.starts[row]; i < rows.starts[row + 1]; ++i) {
      const uint32_t word = rows.words[i];
      require(word < vocabulary_, "counts has a column index outside its shape");
      if (!(rows.counts[i] > 0)) continue;
      std::vector<Entry>& pending = buckets_[word >> shift_].pending;
      pending.push_back({uint16_t(word & mask), document, rows.counts[i]});
      __builtin_prefetch(pending.data() + pending.size() + 16, 1);
    }
    if (++documents_ % tile_ == 0) encode_tile();
  }
}

void Builder::encode_tile() {
  parallel_for(buckets_.size(), 8, [&](int64_t begin, int64_t end) {
    std::vector<Entry> sorted;
    std::vector<uint8_t> buffer;
    for (int64_t b = begin; b < end; ++b) {
      if (!buckets_[b].pending.empty()) encode(buckets_[b], sorted, buffer);
    }
  });
}

void Builder::encode(Bucket& bucket, std::vector<Entry>& sorted, std::vector<uint8_t>& buffer) const {
  const uint16_t tile = (documents_ - 1) / tile_;
  const int documents = documents_ - int64_t(tile) * tile_;
  sort_by_word(bucket.pending, size_t(1) << shift_, sorted);
  size_t used = 0;
  for (Entry *next = sorted.data(), *end = next + bucket.pending.size(); next < end;) {
    const Entry* first = next;
    const Entry* last = merge_duplicates(next, end);
    const Run run = plan_run(first, last, documents);
    const size_t start = used;
    used += kHeaderAt + kHeaderBytes + run.bytes();
    if (buffer.size() < used + 8) buffer.resize(2 * used + 8);
    store(&buffer[start], first->word);
    store(&buffer[start + kPostingsAt], uint32_t(last - first));
    store(&buffer[start + kHeaderAt], uint64_t(tile) << Run::kBits | run.bits);
    pack_run(run, first, last, &buffer[start + kHeaderAt + kHeaderBytes]);
  }
  bucket.tiles.emplace_back(buffer.begin(), buffer.begin() + used);
  bucket.pending.clear();
}

Builder::Size Builder::finish() {
  encode_tile();
  starts_.assign(buckets_.size() + 1, {});
  parallel_for(buckets_.size(), 1, [&](int64_t b, int64_t) {
    buckets_[b].pending = std::vector<Entry>();
    for (const Tally& list : tally(buckets_[b].tiles)) {
      if (list.runs) ++starts_[b + 1].slots, starts_[b + 1].bytes += list.bytes;
    }
  });
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin(),
                   [](Size a, Size b) { return Size{a.slots + b.slots, a.bytes + b.bytes}; });
  return {starts_.back().slots, starts_.back().bytes + kPaddingBytes};
}

void Builder::write(uint32_t* words, uint32_t* frequencies, uint64_t* offsets, uint8_t* bytes) {
  offsets[starts_.back().slots] = starts_.back().bytes;
  memset(bytes + starts_.back().bytes, 0, kPaddingBytes);
  parallel_for(buckets_.size(), 1, [&](int64_t b, int64_t) {
    const Bucket bucket = std::move(buckets_[b]);
    const std::vector<Tally> lists = tally(bucket.tiles);
    std::vector<uint8_t*> headers(lists.size()), fields(lists.size());
    auto [slot, offset] = starts_[b];
    for (size_t word = 0; word < lists.size(); ++word) {
      const Tally& list = lists[word];
      if (!list.runs) continue;
      words[slot] = (b << shift_) + word, frequencies[slot] = list.postings, offsets[slot++] = offset;
      store(bytes + offset, uint16_t(list.runs));
      headers[word] = bytes + offset + kListHeadBytes;
      fields[word] = headers[word] + list.runs * kHeaderBytes;
      offset += list.bytes;
    }
    for_each_run(bucket.tiles, [&](size_t word, uint32_t, const uint8_t* header, uint32_t size) {
      headers[word] = std::copy_n(header, kHeaderBytes, headers[word]);
      fields[word] = std::copy_n(header + kHeaderBytes, size, fields[word]);
    });
  });
}

}  // namespace insearch::inverted
