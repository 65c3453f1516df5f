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
constexpr int kWordBytes = 2;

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
  bucket.tallies.resize(size_t(1) << shift_);
  sort_by_word(bucket.pending, bucket.tallies.size(), sorted);
  size_t used = 0;
  for (Entry *next = sorted.data(), *end = next + bucket.pending.size(); next < end;) {
    const Entry* first = next;
    const Entry* last = merge_duplicates(next, end);
    const Run run = plan_run(first, last, documents);
    const size_t start = used;
    used += kWordBytes + kHeaderBytes + run.bytes();
    if (buffer.size() < used + 8) buffer.resize(2 * used + 8);
    store(&buffer[start], first->word);
    store(&buffer[start + kWordBytes], uint64_t(tile) << Run::kBits | run.bits);
    pack_run(run, first, last, &buffer[start + kWordBytes + kHeaderBytes]);
    Tally& tally = bucket.tallies[first->word];
    tally = {uint32_t(tally.frequency + (last - first)), tally.runs + 1, tally.bytes + run.bytes()};
  }
  bucket.tiles.emplace_back(buffer.begin(), buffer.begin() + used);
  bucket.pending.clear();
}

Builder::Size Builder::finish() {
  encode_tile();
  Size size;
  starts_ = {size};
  for (Bucket& bucket : buckets_) {
    bucket.pending = std::vector<Entry>();
    for (const Tally& tally : bucket.tallies) {
      if (tally.runs) ++size.slots, size.bytes += kListHeadBytes + tally.runs * kHeaderBytes + tally.bytes;
    }
    starts_.push_back(size);
  }
  return {size.slots, size.bytes + kPaddingBytes};
}

void Builder::write(uint32_t* words, uint32_t* frequencies, uint64_t* offsets, uint8_t* bytes) {
  offsets[starts_.back().slots] = starts_.back().bytes;
  memset(bytes + starts_.back().bytes, 0, kPaddingBytes);
  parallel_for(buckets_.size(), 1, [&](int64_t b, int64_t) {
    const Bucket bucket = std::move(buckets_[b]);
    std::vector<uint8_t*> headers(bucket.tallies.size()), fields(headers.size());
    auto [slot, offset] = starts_[b];
    for (size_t word = 0; word < headers.size(); ++word) {
      const Tally& tally = bucket.tallies[word];
      if (!tally.runs) continue;
      words[slot] = (b << shift_) + word, frequencies[slot] = tally.frequency, offsets[slot++] = offset;
      store(bytes + offset, uint16_t(tally.runs));
      headers[word] = bytes + offset + kListHeadBytes;
      fields[word] = headers[word] + tally.runs * kHeaderBytes;
      offset = fields[word] + tally.bytes - bytes;
    }
    for (const std::vector<uint8_t>& tile : bucket.tiles) {
      for (const uint8_t* in = tile.data(); in < tile.data() + tile.size();) {
        const uint16_t word = load<uint16_t>(in);
        const uint32_t size = Run::at(in + kWordBytes).bytes();
        headers[word] = std::copy_n(in + kWordBytes, kHeaderBytes, headers[word]);
        fields[word] = std::copy_n(in + kWordBytes + kHeaderBytes, size, fields[word]);
        in += kWordBytes + kHeaderBytes + size;
      }
    }
  });
}

}  // namespace insearch::inverted
