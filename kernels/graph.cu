// Exact nearest neighbours and the graph's product on the GPU.
//
// Cosines are computed in float32 for a band of rows at a time, so memory doesn't grow with the square of the nodes.
// A block makes a tile of 128 x 128, each thread 8 x 8 of it in registers, while the next slice of both operands is on
// its way to shared memory. Another kernel then picks each row's k best. Every cosine is summed in the order of the
// dimensions, so it has the same bits from both sides.
#include <algorithm>
#include <cfloat>

#include "common/parallel.h"
#include "gpu.h"
#include "graph/graph.h"
#include "shortlist.cuh"

namespace insearch::graph {
namespace {

constexpr int kThreads = 256;
constexpr int kTile = 128, kHalf = kTile / 2, kSlice = 8;
constexpr int kOffered = 8 * kThreads;  // between two trims of a row's shortlist
constexpr int64_t kBandBytes = 1 << 30;

using Slice = float[kSlice][kTile + 4];  // transposed; the padding spreads the stores over the banks

// A thread's four values of a slice.
__device__ float4 fetch(const Units& units, int64_t first_row, int64_t dimension) {
  const int64_t row = min(first_row + threadIdx.x / 2, units.size - 1);
  return __ldg(reinterpret_cast<const float4*>(units.row(row) + dimension) + threadIdx.x % 2);
}

__device__ void put(Slice& slice, float4 values) {
  const int row = threadIdx.x / 2, at = threadIdx.x % 2 * 4;
  slice[at][row] = values.x, slice[at + 1][row] = values.y, slice[at + 2][row] = values.z,
  slice[at + 3][row] = values.w;
}

// Four values from each half of the tile.
__device__ void take(const float* line, int first, float* values) {
#pragma unroll
  for (int half = 0; half < 2; ++half, values += 4) {
    const float4 four = *reinterpret_cast<const float4*>(line + half * kHalf + first);
    values[0] = four.x, values[1] = four.y, values[2] = four.z, values[3] = four.w;
  }
}

// The band has whole tiles both ways.
__global__ void __launch_bounds__(kThreads, 2) multiply_band(Units units, int64_t first_row, float* band) {
  __shared__ __align__(16) Slice rows[2], columns[2];
  const int64_t top = int64_t(blockIdx.y) * kTile, left = int64_t(blockIdx.x) * kTile, pitch = gridDim.x * kTile;
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int y = (warp / 2 * 4 + lane % 2 + lane / 16 * 2) * 4, x = (warp % 2 * 8 + lane / 2 % 8) * 4;
  float sums[8][8] = {};
  float4 next_rows = fetch(units, first_row + top, 0), next_columns = fetch(units, left, 0);
  for (int done = kSlice, turn = 0; done <= units.stride; done += kSlice, turn ^= 1) {
    put(rows[turn], next_rows), put(columns[turn], next_columns);
    __syncthreads();
    if (done < units.stride) next_rows = fetch(units, first_row + top, done), next_columns = fetch(units, left, done);
#pragma unroll
    for (int d = 0; d < kSlice; ++d) {
      float a[8], b[8];
      take(rows[turn][d], y, a), take(columns[turn][d], x, b);
#pragma unroll
      for (int i = 0; i < 64; ++i) sums[i / 8][i % 8] = fmaf(a[i / 8], b[i % 8], sums[i / 8][i % 8]);
    }
  }
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const int r = i / 2, half = i % 2;
    const float* four = &sums[r][4 * half];
    *reinterpret_cast<float4*>(band + (top + r / 4 * kHalf + y + r % 4) * pitch + left + half * kHalf + x) =
        make_float4(four[0], four[1], four[2], four[3]);
  }
}

__global__ void __launch_bounds__(kThreads) select_neighbours(const float* band, int64_t pitch, int first_row,
                                                              int nodes, int k, RankKey* scratch, RankKey* neighbours) {
  __shared__ BlockShortlist::Shared shared;
  BlockShortlist shortlist(shared, scratch + blockIdx.x * (2 * int64_t(k) + kOffered), k);
  const float* cosines = band + blockIdx.x * pitch;
  const int node = first_row + blockIdx.x;
  for (int first = threadIdx.x; first - int(threadIdx.x) < nodes; first += kOffered) {
    float some[kOffered / kThreads];
#pragma unroll
    for (int i = 0, other = first; i < kOffered / kThreads; ++i, other += kThreads) {
      some[i] = other < nodes && other != node ? cosines[other] : 0;
    }
#pragma unroll
    for (int i = 0; i < kOffered / kThreads; ++i) {
      if (some[i] > 0) shortlist.offer(rank_key(fminf(some[i], 1), first + i * kThreads));
    }
    shortlist.trim(2 * k);
  }
  shortlist.write(neighbours + int64_t(node) * k);
}

// A warp for each vector.
template <class T>
__global__ void normalise_rows(const T* vectors, int64_t dimensions, Units units, int* not_finite) {
  const int64_t row = (int64_t(blockIdx.x) * kThreads + threadIdx.x) / kWarp, lane = threadIdx.x % kWarp;
  if (row >= units.size) return;
  const T* vector = vectors + row * dimensions;
  const auto sum_of_squares = [&](double scale) {
    double sum = 0;
    for (int64_t i = lane; i < dimensions; i += kWarp) sum += (vector[i] * scale) * (vector[i] * scale);
    for (int step = kWarp / 2; step; step /= 2) sum += __shfl_xor_sync(kAllLanes, sum, step);
    return sum;
  };
  const double scale = rescaling(sum_of_squares(1)), squares = sum_of_squares(scale);
  if (!(squares <= DBL_MAX)) *not_finite = 1;
  const double inverse = squares > 0 ? 1 / sqrt(squares) : 0;
  for (int64_t i = lane; i < units.stride; i += kWarp) {
    units.row(row)[i] = i < dimensions ? float(vector[i] * scale * inverse) : 0;
  }
}

// A warp for each node.
__global__ void multiply_edges(const int64_t* starts, const int32_t* columns, const float* weights, int64_t nodes,
                               const double* in, double* out) {
  const int64_t node = (int64_t(blockIdx.x) * kThreads + threadIdx.x) / kWarp;
  if (node >= nodes) return;
  double sum = 0;
  for (int64_t i = starts[node] + threadIdx.x % kWarp; i < starts[node + 1]; i += kWarp) {
    sum += weights[i] * in[columns[i]];
  }
  for (int step = kWarp / 2; step; step /= 2) sum += __shfl_xor_sync(kAllLanes, sum, step);
  if (threadIdx.x % kWarp == 0) out[node] = sum;
}

class GpuMultiplier : public Multiplier {
 public:
  explicit GpuMultiplier(const Edges& edges)
      : starts_(edges.starts.data(), edges.starts.size()),
        columns_(edges.columns.data(), edges.columns.size()),
        weights_(edges.weights.data(), edges.weights.size()) {
    synchronize();
  }

  void multiply(const double* in, double* out) const override {
    const int64_t nodes = starts_.size() - 1;
    const DeviceArray<double> given(in, nodes), product(nodes);
    launch(multiply_edges, ceil_div(nodes * kWarp, kThreads), kThreads, 0, starts_.data(), columns_.data(),
           weights_.data(), nodes, given.data(), product.data());
    product.download(out, nodes);
  }

 private:
  DeviceArray<int64_t> starts_;
  DeviceArray<int32_t> columns_;
  DeviceArray<float> weights_;
};

// The units are on the GPU.
void search(const Units& units, int64_t k, RankKey* neighbours) {
  const int64_t nodes = units.size, tiles = ceil_div(nodes, kTile), pitch = tiles * kTile, room = 2 * k + kOffered;
  const DeviceArray<RankKey> found(nodes * k);
  shrinking(std::min(kBandBytes / (4 * pitch + 8 * room) / kTile, tiles), [&](int64_t band_tiles) {
    const int64_t rows = band_tiles * kTile;
    const DeviceArray<float> band(rows * pitch);
    const DeviceArray<RankKey> scratch(rows * room);
    for (int64_t first = 0; first < nodes; first += rows) {
      const int64_t size = std::min(rows, nodes - first);
      launch(multiply_band, dim3(tiles, ceil_div(size, kTile)), kThreads, 0, units, first, band.data());
      launch(select_neighbours, size, kThreads, 0, band.data(), pitch, int(first), int(nodes), int(k), scratch.data(),
             found.data());
      synchronize();
      check_interrupt();
    }
  });
  found.download(neighbours, found.size());
  parallel_for(nodes, 128, [&](int64_t begin, int64_t end) {
    for (int64_t node = begin; node < end; ++node) sort_keys(neighbours + node * k, k);
  });
}

}  // namespace

void find_neighbours(const Units& units, int64_t k, RankKey* neighbours) {
  const DeviceArray<float> values(units.values, units.size * units.stride);
  search({units.size, units.stride, values.data()}, k, neighbours);
}

template <class T>
void find_neighbours_in_place(const T* vectors, int64_t size, int64_t dimensions, int64_t k, RankKey* neighbours) {
  const int64_t stride = Units::stride_for(dimensions);
  const DeviceArray<float> values(size * stride);
  const Units units{size, stride, values.data()};
  DeviceArray<int> not_finite(1);
  not_finite.fill_bytes(0);
  launch(normalise_rows<T>, ceil_div(size * kWarp, kThreads), kThreads, 0, vectors, dimensions, units,
         not_finite.data());
  int found = 0;
  not_finite.download(&found, 1);
  require(!found, kNotFinite);
  if (k) search(units, k, neighbours);
}

template void find_neighbours_in_place(const float*, int64_t, int64_t, int64_t, RankKey*);
template void find_neighbours_in_place(const double*, int64_t, int64_t, int64_t, RankKey*);

std::unique_ptr<Multiplier> make_multiplier(const Edges& edges) { return std::make_unique<GpuMultiplier>(edges); }

}  // namespace insearch::graph
