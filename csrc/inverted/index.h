// Tf-idf cosine scoring over compressed postings. format.h gives their layout.
//   score(q, d) = sum over words of (q_w idf_w)(d_w idf_w) / (|q idf| |d idf|),  idf_w = ln(N / df_w)
//
// The CPU adds up one tile at a time, in the core's own cache. Threads share a batch by queries and a single query by
// tiles. The GPU keeps a tile's sums in shared memory and returns only the k best, so it is at its best with thousands
// of queries in a call. It adds in fixed point, so its scores may differ from the CPU's by 1e-9 for each matching word.
// Building takes twice the size of the index at its peak, and 8 bytes for each posting of 65,536 documents. A search
// checks the lists that it reads, and never reads outside them.
#pragma once

#include <memory>
#include <vector>

#include "common/require.h"
#include "inverted/format.h"

namespace insearch::inverted {

constexpr const char* kDamagedMessage = "the postings are damaged; build the index again";

// Moves the cursor forward, and says whether its list has a run in this tile.
inline bool seek(Cursor& cursor, uint32_t tile) {
  while (cursor.tile() < tile) cursor.advance();
  require(cursor.tile() != Cursor::kDamaged, kDamagedMessage);
  return cursor.tile() == tile;
}

// A CSR matrix, whose rows may be unsorted and may hold duplicates and zeros.
struct Rows {
  int64_t size;
  const int64_t* starts;
  const int32_t* words;
  const float* counts;
};

// A run and where its fields lie. Zero is an empty run.
struct Located {
  uint64_t bits;

  INSEARCH_HD Run run() const { return {uint32_t(bits) & ((1u << Run::kBits) - 1)}; }
  INSEARCH_HD uint64_t offset() const { return bits >> Run::kBits; }
};

// One list for each word that occurs. Its place among them is its slot.
struct Lists {
  int64_t documents, vocabulary, tile, slots;
  const uint32_t *words, *frequencies;  // [slots]
  const uint64_t* offsets;              // [slots + 1], into bytes
  const uint8_t* bytes;

  INSEARCH_HD int64_t tiles() const { return ceil_div(documents, tile); }
  INSEARCH_HD Cursor cursor(uint32_t slot) const { return {bytes + offsets[slot], bytes + offsets[slot + 1]}; }

  // Writes a list's run in each tile to out[tile * stride]. Returns whether the list is sound.
  INSEARCH_HD bool locate(uint32_t slot, uint32_t tiles, Located* out, int64_t stride) const {
    Cursor at = cursor(slot);
    for (uint32_t t = 0; t < tiles; ++t, out += stride) {
      *out = {};
      if (at.tile() != t) continue;
      *out = {uint64_t(at.fields() - bytes) << Run::kBits | at.run().bits};
      at.advance();
    }
    return at.tile() == Cursor::kEnd;
  }
};

// What idf is made from: frequencies by word, or null for the lists' own.
struct Statistics {
  int64_t documents;
  const uint32_t* frequencies;
};

// A query's word. A posting adds weight * count / |d idf| to its document's score.
struct Term {
  uint32_t slot;
  float weight;
};

// The lists with their statistics: all that doesn't depend on the device.
class Postings {
 public:
  Postings(const Lists& lists, int64_t bytes, Statistics statistics);

  const Lists& lists() const { return lists_; }
  // Writes 1 / |d idf| for each document, or 0.
  void inverse_norms(float* out) const;
  // Writes the terms of one query in word order, at most one for each of its entries, and returns how many.
  int64_t weigh(const Rows& queries, int64_t row, Term* terms) const;

 private:
  static constexpr uint32_t kAbsent = ~0u;
  uint32_t slot_of(uint32_t word) const;
  uint32_t frequency(uint32_t word, uint32_t slot) const;
  double idf(uint32_t frequency) const;

  Lists lists_;
  Statistics statistics_;
  int shift_ = 0;
  std::vector<uint32_t> first_slots_;  // of each range of 2^shift_ words
};

// Rows of k results, best first, filled up with document -1 and score 0.
struct Results {
  int64_t k;
  int64_t* documents;
  float* scores;

  void write(int64_t row, const RankKey* unordered, int64_t count) const;
};

// The CPU and the GPU each implement this.
class Scorer {
 public:
  virtual ~Scorer() = default;
  virtual void search(const Rows& queries, const Results& results) const = 0;
};

std::unique_ptr<Scorer> make_scorer(const Postings& postings, const float* inverse_norms);

}  // namespace insearch::inverted
