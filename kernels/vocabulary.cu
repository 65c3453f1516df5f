// The forest's search on a GPU. Each host thread takes batches through its own stream, so that one batch's transfers
// overlap another's kernels.
#include <algorithm>
#include <vector>

#include "common/parallel.h"
#include "staging.cuh"
#include "vocabulary_kernels.cuh"

namespace insearch::vocabulary {
namespace {

constexpr int64_t kBatchBytes = 512 << 20;
constexpr int64_t kBatchDescriptors = 32768;  // enough to fill most groups in a million words

template <class... Params, class... Args>
void launch_threads(void (*kernel)(Params...), int64_t threads, Args... args) {
  launch(kernel, ceil_div(threads, kBlock), kBlock, 0, args...);
}

int64_t padded(int64_t nodes) { return ceil_div(nodes, kTile) * kTile; }

// The visits, sorted by node into groups that are padded with -1.
DeviceArray<int> group_visits(const DeviceArray<int>& kept, int64_t nodes) {
  const int64_t visits = kept.size();
  DeviceArray<int> places(nodes + 1), ranks(visits), grouped(visits + (kGroup - 1) * std::min(nodes, visits));
  places.fill_bytes(0);
  grouped.fill_bytes(0xff);
  launch_threads(count_visits, visits, kept.data(), visits, places.data(), ranks.data());
  launch_threads(reserve_groups, nodes, places.data(), nodes, places.data() + nodes);
  launch_threads(place_visits, visits, kept.data(), visits, places.data(), ranks.data(), grouped.data());
  return grouped;
}

// Each descriptor's shortlist, as nodes of the last level.
DeviceArray<int> descend(const Forest& forest, const Request& request, Rows descriptors) {
  const int64_t count = descriptors.count;
  const int code_dims = forest.encoder.code_dims;
  const DeviceArray<uint8_t> shifted(count * code_dims);
  const DeviceArray<int> offsets(count);
  const Codes codes{shifted.data(), offsets.data()};
  launch_threads(descriptors.bytes ? encode<uint8_t> : encode<float>, count * kWarp, forest.encoder, descriptors,
                 codes);
  DeviceArray<int> kept;
  for (int l = 0; l < forest.depth; ++l) {
    const Level& level = forest.levels[l];
    const Beam& beam = request.beams[l];
    const Kept parents{kept.data(), l ? request.beams[l - 1].most : 1};
    const DeviceArray<int> grouped = l ? group_visits(kept, forest.nodes(l - 1)) : DeviceArray<int>();
    const int64_t places = l ? grouped.size() : count;
    const DeviceArray<uint16_t> lows(count * parents.most * ceil_div(level.fanout, kTile));
    const DeviceArray<uint4> eights(lows.size() * kTile / 8);
    const Scores scores{eights.data(), lows.data()};
    launch_threads(code_dims == 64 ? score<64> : score<0>, ceil_div(places, kGroup) * kWarp, level, code_dims, codes,
                   parents, grouped.data(), places, scores);
    DeviceArray<int> children(count * beam.most);
    launch_threads(select, count * kWarp, scores, count, level.fanout, parents, beam, Kept{children.data(), beam.most});
    kept = std::move(children);
  }
  return kept;
}

int shortlist_length(const Forest& forest, const Request& request) {
  return request.exact ? forest.centroids.count : request.beams[forest.depth - 1].most;
}

void search_batch(const Forest& forest, const Request& request, Rows descriptors, int32_t* words, float* distances) {
  const int64_t count = descriptors.count, listed = shortlist_length(forest, request), results = count * request.k;
  const DeviceArray<char> values(request.on_gpu ? 0 : count * descriptors.row_bytes());
  Staging staging;
  staging.upload(values.data(), descriptors.data, values.size());
  if (!request.on_gpu) descriptors.data = values.data();
  const DeviceArray<int> shortlists = request.exact ? DeviceArray<int>() : descend(forest, request, descriptors);
  const DeviceArray<Key> keys(count * listed);
  const auto kernel = descriptors.bytes ? (forest.centroids.bytes ? measure<uint8_t, uint8_t> : measure<uint8_t, float>)
                                        : (forest.centroids.bytes ? measure<float, uint8_t> : measure<float, float>);
  launch_threads(kernel, count * listed * kSumLanes, forest, descriptors, Kept{shortlists.data(), int(listed)},
                 keys.data());
  if (request.on_gpu) {
    launch_threads(rank, count * kWarp, keys.data(), count, listed, request.k, words, distances);
    return synchronize();
  }
  const DeviceArray<int32_t> found_words(results);
  const DeviceArray<float> found_distances(results);
  launch_threads(rank, count * kWarp, keys.data(), count, listed, request.k, found_words.data(),
                 found_distances.data());
  staging.wait();
  found_words.download(words, results);
  found_distances.download(distances, results);
}

// About how much of the GPU's memory one descriptor of a batch takes.
int64_t bytes_per_descriptor(const Forest& forest, const Request& request, const Rows& descriptors) {
  int64_t bytes = descriptors.row_bytes() + (sizeof(Key) + sizeof(int)) * shortlist_length(forest, request);
  for (int l = 0; l < forest.depth && !request.exact; ++l) {
    bytes += (l ? request.beams[l - 1].most : 1) * (padded(forest.levels[l].fanout) * sizeof(uint16_t) + 16);
  }
  return bytes;
}

}  // namespace

struct Searcher::State {
  Forest forest;  // points into `arrays`
  std::vector<DeviceArray<char>> arrays;
  size_t gpu_bytes;

  template <class T>
  void upload(const T*& pointer, size_t bytes) {
    pointer = reinterpret_cast<const T*>(arrays.emplace_back(reinterpret_cast<const char*>(pointer), bytes).data());
  }
};

Searcher::Searcher(const Forest& on_host) : state_(new State{on_host, {}, 0}) {
  Forest& forest = state_->forest;
  const size_t dims = forest.centroids.dims, code_dims = forest.encoder.code_dims;
  state_->upload(forest.centroids.data, forest.centroids.count * forest.centroids.row_bytes());
  state_->upload(forest.encoder.mean, dims * sizeof(float));
  state_->upload(forest.encoder.projection, ceil_div(dims, 2) * 2 * code_dims * sizeof(int16_t));
  for (int l = 0; l < forest.depth; ++l) {
    state_->upload(forest.levels[l].codes, padded(forest.nodes(l)) * code_dims);
    state_->upload(forest.levels[l].biases, padded(forest.nodes(l)) * sizeof(uint16_t));
  }
  state_->upload(forest.words, forest.nodes(forest.depth - 1) * sizeof(int32_t));
  size_t free_bytes;
  check(cudaMemGetInfo(&free_bytes, &state_->gpu_bytes));
  synchronize();
}

Searcher::~Searcher() = default;

void Searcher::search(Rows descriptors, const Request& request, int32_t* words, float* distances) const {
  const Forest& forest = state_->forest;
  const int64_t budget = std::min<int64_t>(state_->gpu_bytes / 8 / thread_count(), kBatchBytes);
  const int64_t batch =
      std::min<int64_t>(budget / bytes_per_descriptor(forest, request, descriptors), kBatchDescriptors);
  shrinking(std::min(batch, descriptors.count), [&](int64_t size) {
    parallel_for(descriptors.count, size, [&](int64_t begin, int64_t end) {
      search_batch(forest, request, descriptors.slice(begin, end), words + begin * request.k,
                   distances + begin * request.k);
    });
  });
}

}  // namespace insearch::vocabulary
