// The compressed postings, which the CPU and the GPU both read as they lie in the file.
//
// Documents are cut into tiles of 4,096 to 65,536. A word's postings in one tile are a run, and its list is
//   uint16 number of runs | a 5-byte header for each run | the runs' fields, each run starting on a byte.
// A run's fields have one width, and are packed from the least significant bit up:
//   sparse  one a posting: (documents skipped since the last posting) << count_bits | count
//   dense   one a document: its count, which may be 0
// A sparse run stores count - 1, so that ones take no bits. Counts that aren't small integers are float32 less the
// sign.
//
// A run is dense where at least a fifth of the tile holds the word. The stored arrays (format 1) are:
//     header         int64    the format, documents, words, documents in a tile, the statistics' CRC-32 or -1
//     words          uint32   the words that occur, ascending
//     frequencies    uint32   the number of documents that hold each of them
//     offsets        uint64   where each one's list starts in `lists`, and where the last ends
//     lists          uint8    the lists, then 64 zeros
//     inverse_norms  float32  1 / length of each weighted document, or 0
// The norms may be left out. They are made anew in one pass if the index is opened with other statistics.
#pragma once

#include <cstdint>

#include "common/rank_key.h"

namespace insearch::inverted {

constexpr int kLeastTile = 1 << 12, kMostTile = 1 << 16;
constexpr int kMostTiles = 65535;
constexpr int kListHeadBytes = 2, kHeaderBytes = 5;
constexpr int kPaddingBytes = 64;  // after the last list, since readers load whole registers
constexpr int kGroup = 8;          // this many fields fill whole bytes
constexpr uint32_t kDense = 31;    // as gap_bits
constexpr uint32_t kFloat = 31;    // as count_bits

template <class T>
INSEARCH_HD T load(const uint8_t* bytes) {
  T value;
  memcpy(&value, bytes, sizeof(T));
  return value;
}

// From the lowest bit: count_bits (5), gap_bits (5), size (14). The header holds the tile (16) after these.
struct Run {
  static constexpr int kBits = 24;
  uint32_t bits;

  static INSEARCH_HD Run at(const uint8_t* header) { return {load<uint32_t>(header) & ((1u << kBits) - 1)}; }
  static INSEARCH_HD Run of(uint32_t fields, uint32_t gap_bits, uint32_t count_bits) {
    return {(gap_bits == kDense ? fields / kGroup : fields) << 10 | gap_bits << 5 | count_bits};
  }
  INSEARCH_HD uint32_t count_bits() const { return bits & 31; }
  INSEARCH_HD uint32_t gap_bits() const { return bits >> 5 & 31; }
  INSEARCH_HD bool dense() const { return gap_bits() == kDense; }
  INSEARCH_HD uint32_t fields() const { return (bits >> 10) * (dense() ? kGroup : 1); }
  INSEARCH_HD uint32_t width() const { return count_bits() + (dense() ? 0 : gap_bits()); }
  INSEARCH_HD uint32_t bytes() const { return (fields() * width() + 7) / 8; }

  INSEARCH_HD uint32_t gap(uint64_t field) const { return uint32_t(field >> count_bits()); }
  INSEARCH_HD float count(uint64_t field) const {
    const uint32_t code = uint32_t(field) & ((1u << count_bits()) - 1);
    return count_bits() == kFloat ? same_bits<float>(code) : float(int32_t(code + !dense()));
  }
};

// Steps through a list's runs. It never points outside the list, whatever the list holds.
class Cursor {
 public:
  static constexpr uint32_t kEnd = 1 << 16, kDamaged = kEnd + 1;  // as tile()

  Cursor() = default;
  INSEARCH_HD Cursor(const uint8_t* list, const uint8_t* end) : header_(list + kListHeadBytes), end_(end) {
    left_ = load<uint16_t>(list);
    fields_ = header_ + left_ * kHeaderBytes;
    fields_ <= end_ ? advance() : void(tile_ = kDamaged);
  }

  INSEARCH_HD uint32_t tile() const { return tile_; }
  INSEARCH_HD Run run() const { return run_; }
  INSEARCH_HD const uint8_t* fields() const { return fields_ - run_.bytes(); }

  INSEARCH_HD void advance() {
    if (left_-- == 0) return void(tile_ = kEnd);
    run_ = Run::at(header_);
    tile_ = load<uint16_t>(header_ + Run::kBits / 8);
    header_ += kHeaderBytes;
    fields_ += run_.bytes();
    if (fields_ > end_ || run_.fields() > kMostTile) tile_ = kDamaged;
  }

 private:
  const uint8_t *header_, *fields_, *end_;  // the next run's header and fields
  uint32_t left_, tile_;
  Run run_{};
};

// Calls visit(document in the tile, count) for each field of a run.
template <class Visit>
inline void for_each_posting(Run run, const uint8_t* fields, Visit visit) {
  const uint32_t width = run.width();
  const uint64_t mask = (uint64_t(1) << width) - 1;
  uint16_t document = 0;
  for (uint32_t i = 0, bit = 0; i < run.fields(); ++i, bit += width) {
    const uint64_t field = load<uint64_t>(fields + bit / 8) >> bit % 8 & mask;
    document += run.gap(field);
    visit(document++, run.count(field));
  }
}

}  // namespace insearch::inverted
