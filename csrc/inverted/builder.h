// Turns rows of counts into compressed lists, holding only one tile of documents uncompressed.
//
// Postings are dealt into about a thousand buckets by word. When a tile is full, each bucket is sorted in cache and
// encoded. At the end each bucket joins its words' runs from all tiles into lists.
#pragma once

#include "inverted/index.h"

namespace insearch::inverted {

class Builder {
 public:
  static constexpr int64_t kMostWords = 1 << 28;

  struct Size {
    int64_t slots = 0, bytes = 0;
  };

  Builder(int64_t vocabulary, int tile);
  void add(const Rows& rows);
  // Encodes the last tile, and returns the size of the arrays that `write` fills.
  Size finish();
  void write(uint32_t* words, uint32_t* frequencies, uint64_t* offsets, uint8_t* bytes);

  struct Entry {
    uint16_t word, document;  // within the bucket and the tile
    float count;
  };

 private:
  struct Bucket {
    std::vector<Entry> pending;
    std::vector<std::vector<uint8_t>> tiles;  // for each run: uint16 word, uint32 postings, header, fields
  };

  void encode_tile();
  void encode(Bucket& bucket, std::vector<Entry>& sorted, std::vector<uint8_t>& buffer) const;

  int64_t vocabulary_, documents_ = 0;
  int tile_, shift_ = 0;
  std::vector<Bucket> buckets_;
  std::vector<Size> starts_;  // of each bucket in the output, and the end
};

}  // namespace insearch::inverted
