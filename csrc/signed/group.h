// Several segments of one vocabulary as one collection, whose documents are numbered through. A large index has
// hundreds of segments, so a call covers them all: on threads, or in one launch on a GPU.
#pragma once

#include <functional>
#include <mutex>

#include "signed/signed.h"

namespace insearch {

class GpuCopy;

constexpr const char* kDamagedPostings = "the postings are damaged";

// A word's postings.
struct Range {
  uint32_t begin, end;
};

// The words that a segment has, rising. `starts` has one more entry.
struct Directory {
  const uint32_t *words, *starts, *frequencies;
  int64_t size;

  // The first slot from `low` to `high` whose word isn't below `word`.
  INSEARCH_HD int64_t bound(uint32_t word, int64_t low, int64_t high) const {
    if (low == high) return low;
    for (int64_t left = high - low, half; (half = left / 2); left -= half) low += words[low + half] < word ? half : 0;
    return low + (words[low] < word);
  }
  INSEARCH_HD bool has(int64_t slot, uint32_t word) const { return slot < size && words[slot] == word; }
};

struct Words {
  const uint32_t* values;
  int64_t size;
};

struct Query {
  Words words;  // rising
  const Signature* signatures;
  const float* weights;
  const float* kernel;  // [kSignatureBits + 1], not negative

  Query slice(int64_t begin, int64_t end) const {
    return {{words.values + begin, end - begin}, signatures + begin, weights + begin, kernel};
  }
};

// A bit for each word up to a directory's last, and the number of bits before each 32 of them. So a word's slot is one
// read, where a binary search of a million words would wait for memory several times in turn.
class WordRanks {
 public:
  struct Entry {
    uint32_t bits, before;
  };
  // Made at the first call. It is empty for a directory that is too sparse.
  const std::vector<Entry>& of(const Directory& directory);

 private:
  std::once_flag made_;
  std::vector<Entry> entries_;
};

// Points into the host's arrays, which must outlive it.
struct SignedSegment {
  Directory directory;
  SignedPostings postings;
  const uint32_t *feature_starts, *feature_postings, *positions;
  std::shared_ptr<const GpuCopy> copy;  // of the directory and the postings, once a group has found room for it
  std::shared_ptr<WordRanks> ranks = std::make_shared<WordRanks>();

  // A range for each word, which is empty if the word isn't here.
  void locate(Words words, Range* ranges) const;
  // Adds to each word's total the number of documents that hold it.
  void count(Words words, int64_t* totals) const;
};

// The probes of a query whose word a segment has.
class LocatedProbes {
 public:
  LocatedProbes(const Query& query, const Range* ranges);
  Probes probes() const { return {begins_.data(), ends_.data(), signatures_.data(), weights_.data(), size()}; }
  int64_t size() const { return numbers.size(); }

  std::vector<int32_t> numbers;  // in the query

 private:
  std::vector<uint32_t> begins_, ends_;
  std::vector<Signature> signatures_;
  std::vector<float> weights_;
};

// A probe, by its number in the query, and the position of a feature that it matches.
struct Pair {
  int32_t probe;
  uint32_t position;
  float weight;
};

class SignedGroup {
 public:
  virtual ~SignedGroup() = default;

  int64_t documents() const { return first_documents_.back(); }
  int64_t resident() const;  // segments

  // scores[documents()] is overwritten.
  virtual void score(const Query& query, float* scores) const = 0;
  // totals[words.size] is overwritten with the number of documents that hold each word.
  void count(Words words, int64_t* totals) const;
  // The pairs behind the score of each of `size` documents.
  std::vector<std::vector<Pair>> match(const Query& query, const uint32_t* documents, int64_t size) const;

 protected:
  void add(const SignedSegment& segment);
  // Calls body(i) for each i below `size`: on all threads if that keeps them busy, or else leaving them to `body`.
  static void for_each(int64_t size, const std::function<void(int64_t)>& body);

  // The work of SignedSegment's methods, for the segments that have a copy. ranges is [chosen][words.size].
  virtual void count_resident(Words, int64_t* /*totals*/) const {}
  virtual void locate_resident(const std::vector<int>& /*chosen*/, Words, Range* /*ranges*/) const {}

  std::vector<SignedSegment> segments_;
  std::vector<int64_t> first_documents_{0};
};

// The CPU and the GPU each implement this.
std::unique_ptr<SignedGroup> make_group(const std::vector<SignedSegment*>& segments);

}  // namespace insearch
