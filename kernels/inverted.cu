// Exact top-k on the GPU, from the same compressed postings as on the CPU.
//
// `locate_runs` makes a table of each query's runs by tile. In `score_windows` a block takes one query through windows
// of up to 32,768 documents, whose sums lie in shared memory: four lanes decode a short run, and a warp a long one.
// Sums are fixed-point numbers, scaled by the power of two in each document's inverse norm. Integer atomics are native
// in shared memory, and their order doesn't matter, so equal documents get equal scores. Only k keys a query leave the
// GPU, and the host weighs the next queries and orders the last results while the GPU works.
#include <algorithm>

#include "common/parallel.h"
#include "inverted/index.h"
#include "shortlist.cuh"

namespace insearch::inverted {
namespace {

constexpr int kThreads = 1024;
constexpr int kShortLanes = 4, kFieldsPerLane = 4, kShortRun = 160;
constexpr int kBytesPerDocument = 5;  // of shared memory: a sum and an exponent
constexpr float kOne = 2147483648.f;
constexpr int64_t kScratchBytes = 512 << 20;

struct Span {
  int64_t first, size;
};

struct Batch {
  const Term* terms;
  const Span* spans;  // each query's terms
  Located* table;     // [query][tile][term]
  RankKey* keys;      // [query][part][capacity]
  uint32_t* sizes;    // [query][part]
  uint32_t k, parts;
  int64_t capacity;
};

__global__ void locate_runs(Lists lists, Batch batch, int* damaged) {
  const Span span = batch.spans[blockIdx.x];
  const uint32_t tiles = lists.tiles();
  for (int64_t term = threadIdx.x; term < span.size; term += blockDim.x) {
    Located* out = batch.table + span.first * tiles + term;
    if (!lists.locate(batch.terms[span.first + term].slot, tiles, out, span.size)) *damaged = 1;
  }
}

class Fields {
 public:
  __device__ Fields(const uint8_t* bytes, Located located)
      : run(located.run()),
        words_(reinterpret_cast<const uint32_t*>(bytes) + located.offset() / 4),
        skipped_(located.offset() % 4 * 8),
        width_(run.width()) {}

  // kFieldsPerLane fields from `first` on.
  __device__ void read(uint32_t first, uint64_t* fields) const {
    const uint64_t mask = (uint64_t(1) << width_) - 1;
    uint64_t bits = bits_from(first);
#pragma unroll
    for (int i = 0; i < kFieldsPerLane; ++i, bits >>= width_) {
      if (i > 0 && width_ > 64 / kFieldsPerLane) bits = bits_from(first + i);
      fields[i] = bits & mask;
    }
  }

  const Run run;

 private:
  __device__ uint64_t bits_from(uint32_t field) const {
    const uint32_t bit = skipped_ + field * width_;
    const uint32_t* word = words_ + bit / 32;
    const uint32_t low = __ldg(word), middle = __ldg(word + 1), high = __ldg(word + 2);
    return uint64_t(__funnelshift_r(middle, high, bit)) << 32 | __funnelshift_r(low, middle, bit);
  }

  const uint32_t* words_;
  uint32_t skipped_, width_;
};

struct Window {
  uint32_t* sums;
  uint8_t* exponents;
  uint32_t first, size;  // within the tile

  __device__ void add(uint32_t document, float value) const {
    const uint32_t at = document - first;
    if (at >= size) return;
    atomicAdd(sums + at, max(uint32_t(fmaf(value, __uint_as_float(uint32_t(exponents[at]) << 23), 0.5f)), 1u));
  }
};

// Each group of kLanes decodes its own run, up to the window's end.
template <int kLanes>
__device__ void add_sparse(const Fields& source, float weight, const Window& window) {
  const uint32_t size = source.run.fields(), offset = threadIdx.x % kLanes * kFieldsPerLane;
  uint32_t passed = 0;  // documents
  for (uint32_t done = 0;; done += kLanes * kFieldsPerLane) {
    const bool open = done < size && passed < window.first + window.size;
    if (!__any_sync(kAllLanes, open)) return;
    const int mine = open ? int(size - done - offset) : 0;
    uint64_t fields[kFieldsPerLane] = {};
    if (mine > 0) source.read(done + offset, fields);
    uint32_t steps[kFieldsPerLane], total = 0;
#pragma unroll
    for (int i = 0; i < kFieldsPerLane; ++i) steps[i] = total += source.run.gap(fields[i]) + 1;
    const uint32_t through = passed + running_lane_sum<kLanes>(total);
#pragma unroll
    for (int i = 0; i < kFieldsPerLane; ++i) {
      if (i < mine) window.add(through - total + steps[i] - 1, weight * source.run.count(fields[i]));
    }
    passed = __shfl_sync(kAllLanes, through, kLanes - 1, kLanes);
  }
}

__device__ void add_dense(const Fields& source, float weight, const Window& window) {
  const uint32_t end = min(source.run.fields(), window.first + window.size);
  for (uint32_t at = window.first + threadIdx.x % kWarp * kFieldsPerLane; at < end; at += kWarp * kFieldsPerLane) {
    uint64_t fields[kFieldsPerLane];
    source.read(at, fields);
#pragma unroll
    for (int i = 0; i < kFieldsPerLane; ++i) {
      if (fields[i]) window.add(at + i, weight * source.run.count(fields[i]));
    }
  }
}

__device__ bool is_short(Run run) { return !run.dense() && run.fields() <= kShortRun; }

// Neighbouring terms go to different warps, since words are often numbered by frequency.
__device__ void add_runs(const uint8_t* bytes, const Located* table, const Term* terms, int64_t size,
                         const Window& window) {
  constexpr int kWarps = kThreads / kWarp, kGroups = kWarp / kShortLanes;
  const int lane = threadIdx.x % kWarp;
  for (int64_t first = threadIdx.x / kWarp; first < size; first += kThreads) {
    const int64_t term = first + lane * kWarps;
    const Located located = term < size ? table[term] : Located{};
    const float weight = term < size ? terms[term].weight * kOne : 0;
    const bool brief = is_short(located.run());
    for (int from = 0; from < kWarp && first + from * kWarps < size; from += kGroups) {
      const int owner = from + lane / kShortLanes;
      const Fields source(bytes, {__shfl_sync(kAllLanes, brief ? located.bits : 0, owner)});
      add_sparse<kShortLanes>(source, __shfl_sync(kAllLanes, weight, owner), window);
    }
    for (uint32_t owners = __ballot_sync(kAllLanes, !brief); owners; owners &= owners - 1) {
      const Fields source(bytes, {__shfl_sync(kAllLanes, located.bits, __ffs(owners) - 1)});
      const float shared_weight = __shfl_sync(kAllLanes, weight, __ffs(owners) - 1);
      source.run.dense() ? add_dense(source, shared_weight, window) : add_sparse<kWarp>(source, shared_weight, window);
    }
  }
}

__device__ void clear(const Window& window, const uint4* inverse_norms) {
#pragma unroll 4
  for (uint32_t i = threadIdx.x; i < window.size / 4; i += kThreads) {
    const uint4 bits = __ldg(inverse_norms + i);
    reinterpret_cast<uint4*>(window.sums)[i] = {};
    reinterpret_cast<uchar4*>(window.exponents)[i] =
        make_uchar4(bits.x >> 23, bits.y >> 23, bits.z >> 23, bits.w >> 23);
  }
}

__device__ void collect(const Window& window, const uint4* inverse_norms, uint32_t first, BlockShortlist& shortlist) {
  const auto offer = [&](uint32_t sum, uint32_t inverse_norm, uint32_t at) {
    const float mantissa = __uint_as_float((inverse_norm & 0x7fffff) | 96u << 23);  // times 2^-31
    shortlist.offer(rank_key(inverse_norm ? fminf(sum * mantissa, 1) : 0, first + at));
  };
#pragma unroll 4
  for (uint32_t i = threadIdx.x; i < window.size / 4; i += kThreads) {
    const uint4 bits = __ldg(inverse_norms + i), sums = reinterpret_cast<const uint4*>(window.sums)[i];
    offer(sums.x, bits.x, 4 * i), offer(sums.y, bits.y, 4 * i + 1);
    offer(sums.z, bits.z, 4 * i + 2), offer(sums.w, bits.w, 4 * i + 3);
  }
}

__global__ void __launch_bounds__(kThreads)
    score_windows(Lists lists, const float* inverse_norms, Batch batch, uint32_t window_size) {
  __shared__ BlockShortlist::Shared shared;
  BlockShortlist shortlist(shared, batch.keys + blockIdx.x * batch.capacity, batch.k);
  const Span span = batch.spans[blockIdx.x / batch.parts];
  const uint32_t tile = lists.tile, documents = lists.documents;
  const Located* table = batch.table + span.first * lists.tiles();
  uint32_t* sums = dynamic_shared<uint32_t>();
  for (uint32_t first = blockIdx.x % batch.parts * window_size; first < documents; first += batch.parts * window_size) {
    const Window window{sums, reinterpret_cast<uint8_t*>(sums + window_size), first % tile,
                        min(window_size, ceil_div(documents - first, 4) * 4)};
    const uint4* norms = reinterpret_cast<const uint4*>(inverse_norms + first);
    clear(window, norms);
    __syncthreads();
    add_runs(lists.bytes, table + first / tile * span.size, batch.terms + span.first, span.size, window);
    __syncthreads();
    collect(window, norms, first, shortlist);
    shortlist.trim(2 * batch.k);
  }
  const uint32_t size = shortlist.trim(batch.k);
  if (threadIdx.x == 0) batch.sizes[blockIdx.x] = size;
}

// Gathers each query's parts into the first, and writes the k best.
__global__ void __launch_bounds__(kThreads) merge_parts(Batch batch, RankKey* best) {
  __shared__ BlockShortlist::Shared shared;
  const uint32_t* sizes = batch.sizes + blockIdx.x * batch.parts;
  RankKey* keys = batch.keys + blockIdx.x * batch.parts * batch.capacity;
  BlockShortlist shortlist(shared, keys, batch.k, sizes[0]);
  for (uint32_t part = 1; part < batch.parts; ++part) {
    for (uint32_t i = threadIdx.x; i < sizes[part]; i += kThreads) shortlist.offer(keys[part * batch.capacity + i]);
    shortlist.trim(batch.capacity - batch.k);
  }
  shortlist.write(best + int64_t(blockIdx.x) * batch.k);
}

// Queries that go to the GPU together.
struct Chunk {
  int64_t first = 0, size = 0;
  std::vector<Term> terms;
  std::vector<Span> spans;
  std::vector<RankKey> best;
};

class GpuScorer : public Scorer {
 public:
  GpuScorer(const Postings& postings, const float* inverse_norms)
      : postings_(postings),
        lists_(postings.lists()),
        offsets_(lists_.offsets, lists_.slots + 1),
        bytes_(lists_.bytes, lists_.offsets[lists_.slots] + kPaddingBytes),
        inverse_norms_(lists_.documents + 4),
        processors_(device_attribute(cudaDevAttrMultiProcessorCount)),
        window_(lists_.tile) {
    inverse_norms_.fill_bytes(0);
    inverse_norms_.upload(inverse_norms, lists_.documents);
    lists_.offsets = offsets_.data(), lists_.bytes = bytes_.data(), lists_.words = lists_.frequencies = nullptr;
    const int room = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) - sizeof(BlockShortlist::Shared);
    while (window_ * kBytesPerDocument > room) window_ /= 2;
    synchronize();
  }

  void search(const Rows& queries, const Results& results) const override {
    shrinking(std::min(queries.size, 4 * processors_), [&](int64_t most) { search_by(most, queries, results); });
  }

 private:
  void search_by(int64_t most, const Rows& queries, const Results& results) const {
    const int64_t k = std::max<int64_t>(std::min(results.k, lists_.documents), 1);
    DeviceArray<int> damaged(1);
    damaged.fill_bytes(0);
    Chunk running, other;
    weigh(queries, 0, most, k, running);
    while (running.size) {
      const DeviceArray<RankKey> best = start(running, k, damaged.data());
      write(other, k, results);
      weigh(queries, running.first + running.size, most, k, other);
      running.best.resize(best.size());
      best.download(running.best.data(), best.size());
      std::swap(running, other);
    }
    write(other, k, results);
    int found = 0;
    damaged.download(&found, 1);
    require(!found, kDamagedMessage);
  }

  int64_t capacity(int64_t k) const { return 2 * k + std::min(window_, lists_.documents); }

  // Makes `chunk` the next queries: up to `most`, as many as fit the scratch memory.
  void weigh(const Rows& queries, int64_t first, int64_t most, int64_t k, Chunk& chunk) const {
    const int64_t* starts = queries.starts + first;
    const auto scratch = [&](int64_t size) {
      return 8 * ((starts[size] - starts[0]) * lists_.tiles() + size * capacity(k));
    };
    int64_t size = std::min(queries.size - first, most);
    while (size > 1 && scratch(size) > kScratchBytes) size /= 2;
    chunk.first = first, chunk.size = size;
    chunk.terms.resize(starts[size] - starts[0]);
    chunk.spans.resize(size);
    parallel_for(size, 4, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t at = starts[i] - starts[0];
        chunk.spans[i] = {at, postings_.weigh(queries, first + i, chunk.terms.data() + at)};
      }
    });
  }

  DeviceArray<RankKey> start(const Chunk& chunk, int64_t k, int* damaged) const {
    const int64_t parts = std::max<int64_t>(std::min(processors_ / chunk.size, ceil_div(lists_.documents, window_)), 1);
    const DeviceArray<Term> terms(chunk.terms.data(), chunk.terms.size());
    const DeviceArray<Span> spans(chunk.spans.data(), chunk.size);
    const DeviceArray<Located> table(terms.size() * lists_.tiles());
    const DeviceArray<RankKey> keys(chunk.size * parts * capacity(k));
    const DeviceArray<uint32_t> sizes(chunk.size * parts);
    DeviceArray<RankKey> best(chunk.size * k);
    const Batch batch{terms.data(), spans.data(), table.data(),    keys.data(),
                      sizes.data(), uint32_t(k),  uint32_t(parts), capacity(k)};
    launch(locate_runs, chunk.size, 512, 0, lists_, batch, damaged);
    launch(score_windows, sizes.size(), kThreads, window_ * kBytesPerDocument, lists_, inverse_norms_.data(), batch,
           uint32_t(window_));
    launch(merge_parts, chunk.size, kThreads, 0, batch, best.data());
    return best;
  }

  static void write(const Chunk& chunk, int64_t k, const Results& results) {
    parallel_for(chunk.size, 4, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const RankKey* keys = &chunk.best[i * k];
        results.write(chunk.first + i, keys, std::find(keys, keys + k, 0) - keys);
      }
    });
  }

  const Postings& postings_;
  Lists lists_;  // points to the GPU
  DeviceArray<uint64_t> offsets_;
  DeviceArray<uint8_t> bytes_;
  DeviceArray<float> inverse_norms_;
  int64_t processors_, window_;
};

}  // namespace

std::unique_ptr<Scorer> make_scorer(const Postings& postings, const float* inverse_norms) {
  return std::make_unique<GpuScorer>(postings, inverse_norms);
}

}  // namespace insearch::inverted
