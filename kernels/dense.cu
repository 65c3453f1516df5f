// The scan of csrc/dense/scan.h. One launch covers many segments: blockIdx.y is the piece of a segment, and eight lanes
// take a row, 64 bytes at a time. Segments that aren't resident are sent in pieces. The products have the CPU's bits.
#include <algorithm>

#include "common/parallel.h"
#include "dense/scan.h"
#include "resident.cuh"

namespace insearch {
namespace {

constexpr int kThreads = 256, kRowLanes = 8, kBlockRows = kThreads / kRowLanes;
constexpr int64_t kBatchBytes = 128 << 20;  // of products and of streamed rows
constexpr size_t kMostPieces = 65535;

struct Piece {
  DenseRows rows;
  int64_t first_row;  // in the batch
};

template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth) Pack {
  T values[kWidth];
};

// kWidth divides the dimensions.
template <int kWidth>
__global__ void __launch_bounds__(kThreads)
    scan_pieces(const Piece* pieces, const int16_t* queries, const float* scales, int count, float* products) {
  const Piece piece = pieces[blockIdx.y];
  if (int64_t(blockIdx.x) * kBlockRows >= piece.rows.count) return;
  const int64_t row = int64_t(blockIdx.x) * kBlockRows + threadIdx.x / kRowLanes;
  const bool real = row < piece.rows.count;
  const int lane = threadIdx.x % kRowLanes, packs = piece.rows.dimensions / kWidth;
  const auto* rows = reinterpret_cast<const Pack<int8_t, kWidth>*>(piece.rows.codes);
  const auto* query = reinterpret_cast<const Pack<int16_t, kWidth>*>(queries);
  for (int number = 0; number < count; ++number, query += packs) {
    int sum = 0;
    for (int at = lane; real && at < packs; at += kRowLanes) {
      const Pack<int8_t, kWidth> codes = rows[row * packs + at];
      const Pack<int16_t, kWidth> weights = query[at];
#pragma unroll
      for (int i = 0; i < kWidth; ++i) sum += codes.values[i] * weights.values[i];
    }
    for (int step = kRowLanes / 2; step; step /= 2) sum += __shfl_xor_sync(kAllLanes, sum, step);
    if (real && lane == 0) {
      products[(piece.first_row + row) * count + number] = float(sum) * piece.rows.scales[row] * scales[number];
    }
  }
}

std::vector<HostBytes> arrays_of(const DenseRows& rows) {
  return {{rows.codes, rows.count * rows.dimensions}, {rows.scales, rows.count}};
}

DenseRows copied(const DenseRows& rows, const GpuCopy& copy) {
  return {copy.array<int8_t>(0), copy.array<float>(1), rows.count, rows.dimensions};
}

DenseRows slice(const DenseRows& rows, int64_t first, int64_t count) {
  return {rows.codes + first * rows.dimensions, rows.scales + first, count, rows.dimensions};
}

// Gathers pieces, and scans them all at once.
class Batch {
 public:
  Batch(const DenseQueries& queries, float* products)
      : count_(queries.scales.size()),
        codes_(queries.codes.data(), queries.codes.size()),
        scales_(queries.scales.data(), count_),
        products_(products) {}

  // Scans whenever the batch has `most` bytes.
  void add(const DenseRows& host, const GpuCopy* copy, int64_t most) {
    const int64_t row_bytes = sizeof(float) * count_ + (copy ? 0 : host.dimensions + sizeof(float));
    for (int64_t first = 0, size; first < host.count; first += size) {
      size = std::min(ceil_div(most - bytes_, row_bytes), host.count - first);
      DenseRows rows = slice(copy ? copied(host, *copy) : host, first, size);
      if (!copy) rows = copied(rows, streamed_.emplace_back(arrays_of(rows)));
      pieces_.push_back({rows, rows_});
      rows_ += size, bytes_ += size * row_bytes, longest_ = std::max(longest_, size);
      if (bytes_ >= most || pieces_.size() == kMostPieces) scan();
    }
  }

  void scan() {
    if (pieces_.empty()) return;
    const DeviceArray<Piece> pieces(pieces_.data(), pieces_.size());
    const DeviceArray<float> products(rows_ * count_);
    launch(pieces_[0].rows.dimensions % 8 ? scan_pieces<1> : scan_pieces<8>,
           dim3(ceil_div(longest_, kBlockRows), pieces_.size()), kThreads, 0, pieces.data(), codes_.data(),
           scales_.data(), int(count_), products.data());
    products.download(products_, products.size());
    products_ += products.size();
    pieces_.clear(), streamed_.clear();
    rows_ = bytes_ = longest_ = 0;
    check_interrupt();
  }

 private:
  const int64_t count_;
  const DeviceArray<int16_t> codes_;
  const DeviceArray<float> scales_;
  float* products_;
  std::vector<Piece> pieces_;
  std::vector<GpuCopy> streamed_;
  int64_t rows_ = 0, bytes_ = 0, longest_ = 0;
};

}  // namespace

DenseTable::DenseTable(const std::vector<DenseSegment*>& segments) {
  for (DenseSegment* segment : segments) {
    parts.push_back({segment->rows, resident(segment->copy, arrays_of(segment->rows))});
    check_interrupt();
  }
}

void DenseTable::scan(const DenseQueries& queries, float* products) const {
  if (queries.scales.empty()) return;
  shrinking(kBatchBytes, [&](int64_t most) {
    Batch batch(queries, products);
    for (const DenseSegment& part : parts) batch.add(part.rows, part.copy.get(), most);
    batch.scan();
  });
}

}  // namespace insearch
