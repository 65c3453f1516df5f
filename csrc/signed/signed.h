// The selective match kernel over postings with 128-bit signatures (Hamming embedding: Jegou, Douze and Schmid 2008).
//
// A probe is one query feature in one word: a signature, a weight, and the range of that word's postings. With k the
// kernel's table and h the Hamming distance, a probe gives a document
//
//   weight * sum of k[h] over the document's postings in the range / sqrt(the number of them with k[h] > 0),
//
// where the root damps repeated patterns. With one aggregated posting for each word of a document, this is ASMK.
// Postings are flat arrays ordered by word, then document. The scan reads signatures alone, 16 sequential bytes a
// posting, and looks at the document only for the few that match.
//
// The stored arrays, for W words, P postings and D documents:
//     words              uint32 (W + 1)  the words that occur, rising, then a sentinel
//     word_starts        uint32 (W + 2)  where each word's postings begin
//     frequencies        uint32 (W + 1)  the number of documents that hold each word
//     posting_documents  uint16 (P)      each posting's document
//     signatures         uint64 (P, 2)
//     feature_starts     uint32 (D + 1)  where each document's features begin in the next two
//     feature_postings   uint32 (P)      each feature's posting
//     positions          uint32 (P)
// The channels pack a position from the low bit: x and y (10 bits each, in 1/1024 of the longer side), the scale (6
// bits, 2^((s - 8) / 7) of those units) and the orientation (6 bits). In `scene`, the top 12 bits are the distance
// between tokens, in quarter units.
#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <vector>

#include "common/host_device.h"

namespace insearch {

constexpr int kSignatureBits = 128;

struct Signature {
  uint64_t low, high;
};

INSEARCH_HD int hamming(Signature a, Signature b) {
#ifdef __CUDA_ARCH__
  return __popcll(a.low ^ b.low) + __popcll(a.high ^ b.high);
#else
  return __builtin_popcountll(a.low ^ b.low) + __builtin_popcountll(a.high ^ b.high);
#endif
}

struct SignedPostings {
  const uint16_t* documents;
  const Signature* signatures;
  int64_t size;
  int document_count;
};

struct Probes {
  const uint32_t *begins, *ends;
  const Signature* signatures;
  const float* weights;
  int64_t size;
};

// What a probe's signature gives the document of posting `at`, from there to `end`. Leaves `at` after that document.
INSEARCH_HD float score_run(const SignedPostings& postings, Signature signature, const float* kernel, uint32_t& at,
                            uint32_t end) {
  const uint16_t document = postings.documents[at];
  float sum = 0, matches = 0;
  for (; at < end && postings.documents[at] == document; ++at) {
    const float value = kernel[hamming(signature, postings.signatures[at])];
    sum += value;
    matches += value > 0;
  }
  return matches > 1 ? sum / sqrtf(matches) : sum;
}

struct Match {
  int32_t probe;
  uint32_t feature;
  float weight;
};

// Finds the pairs of a probe and one of a document's features with k[h] > 0, each weighing its share of the score
// above. Probes are ordered by word.
class Pairer {
 public:
  Pairer(const SignedPostings& postings, const Probes& probes, const float* kernel);
  // `features` lists each document's postings in rising order, and this document has [first, last) of it.
  std::vector<Match> pair(const uint32_t* features, uint32_t first, uint32_t last) const;

 private:
  const SignedPostings postings_;
  const Probes probes_;
  const float* const kernel_;
  struct Word {
    uint32_t begin, end;  // postings
    int32_t first_probe, probes;
  };
  std::vector<Word> words_;  // the probed ones, and one past all postings
  int shift_ = 0;
  std::vector<int32_t> first_word_;  // by posting >> shift_: the first of those that meets that stretch, or -1
};

}  // namespace insearch
