// The update step of k-means, with the robust assignment of the 2013 paper (its section 2.2).
#include <atomic>
#include <utility>

#include "common/parallel.h"
#include "common/simd.h"
#include "vocabulary/training.h"
#include "vocabulary/vectors.h"

namespace insearch::vocabulary {
namespace {

constexpr int kAhead = 8;  // how many descriptors ahead a word's rows are fetched

// Calls body(begin, end, descriptor type, centroid type) for runs of [0, count), on all threads.
template <class Body>
void for_typed_runs(const Rows& descriptors, const Rows& centroids, int64_t count, int64_t grain, Body body) {
  parallel_for(count, grain, [&](int64_t begin, int64_t end) {
    with_type(descriptors, [&](auto descriptor_type) {
      with_type(centroids,
                [&](auto centroid_type) { vectorised([&] { body(begin, end, descriptor_type, centroid_type); }); });
    });
  });
}

int64_t keep_the_nearer(Rows centroids, Rows descriptors, const int32_t* found, int32_t* words, float* distances) {
  std::atomic<int64_t> moved{0};
  for_typed_runs(descriptors, centroids, descriptors.count, 4096, [&](int64_t begin, int64_t end, auto d, auto c) {
    int64_t changes = 0;
    for (int64_t i = begin; i < end; ++i) {
      if (i + kAhead < end && words[i + kAhead] >= 0) prefetch(centroids, words[i + kAhead]);
      if (words[i] == found[i]) continue;
      const float before = words[i] < 0 ? INFINITY
                                        : squared_distance(descriptors.row<decltype(d)>(i),
                                                           centroids.row<decltype(c)>(words[i]), centroids.dims);
      if (words[i] < 0 || distances[i] < before) {
        words[i] = found[i], ++changes;
      } else {
        distances[i] = before;
      }
    }
    moved += changes;
  });
  return moved;
}

// A thread owns a range of words, and picks their descriptors out of the whole chunk.
void add_to_totals(Rows centroids, Rows descriptors, const int32_t* words, Totals totals) {
  const int64_t share = ceil_div(centroids.count, thread_count());
  for_typed_runs(descriptors, centroids, centroids.count, share, [&](int64_t begin, int64_t end, auto d, auto c) {
    constexpr int kPicked = 1024;
    const size_t dims = centroids.dims;
    int64_t picked[kPicked];
    for (int64_t next = 0; next < descriptors.count;) {
      int count = 0;
      for (; next < descriptors.count && count < kPicked; ++next) {
        picked[count] = next;
        count += uint64_t(words[next] - begin) < uint64_t(end - begin);
      }
      for (int p = 0; p < count; ++p) {
        const int64_t ahead = picked[std::min(p + kAhead, count - 1)], word = words[picked[p]];
        prefetch(descriptors, ahead), prefetch(centroids, words[ahead]), prefetch(totals.counts + words[ahead], 1);
        prefetch(totals.residuals + words[ahead] * dims, dims * sizeof(float));
        const auto* descriptor = descriptors.row<decltype(d)>(picked[p]);
        const auto* centroid = centroids.row<decltype(c)>(word);
        float* __restrict sums = totals.residuals + word * dims;
        for (size_t j = 0; j < dims; ++j) sums[j] += descriptor[j] - centroid[j];
        ++totals.counts[word];
      }
    }
  });
}

}  // namespace

int64_t gather(Rows centroids, Rows descriptors, const int32_t* found, int32_t* words, float* distances,
               Totals totals) {
  const int64_t moved = keep_the_nearer(centroids, descriptors, found, words, distances);
  add_to_totals(centroids, descriptors, words, totals);
  return moved;
}

void move_centroids(Rows centroids, Totals totals, void* moved, bool bytes) {
  const Rows target{moved, bytes, centroids.count, centroids.dims};
  for_typed_runs(target, centroids, centroids.count, 1024, [&](int64_t begin, int64_t end, auto t, auto c) {
    const size_t dims = centroids.dims;
    for (int64_t word = begin; word < end; ++word) {
      const float count = std::max<int64_t>(totals.counts[word], 1);
      const auto* from = centroids.row<decltype(c)>(word);
      float* __restrict sums = totals.residuals + word * dims;
      auto* __restrict to = static_cast<decltype(t)*>(moved) + word * dims;
      for (size_t j = 0; j < dims; ++j) {
        const float mean = from[j] + std::exchange(sums[j], 0) / count;
        to[j] = std::is_integral_v<decltype(t)> ? std::clamp(rintf(mean), 0.f, 255.f) : mean;
      }
    }
  });
}

}  // namespace insearch::vocabulary
