#include <algorithm>

#include "common/simd.h"
#include "signed/signed.h"

namespace insearch {

// A merge of two sorted lists finds the features in a probed word without a branch. Their signatures, which lie all
// over the postings, are then fetched ahead.
std::vector<Match> match_document(const SignedPostings& postings, const uint32_t* features, uint32_t first,
                                  uint32_t last, const Probes& probes, const float* kernel) {
  struct Start {
    int32_t probe;
    uint32_t feature;
  };
  thread_local std::vector<Start> scratch;
  scratch.resize(probes.size + 1);
  Start* starts = scratch.data();
  std::vector<Match> matches;
  vectorised([&] {
    int64_t count = 0;
    uint32_t feature = first;
    for (int32_t probe = 0; probe < probes.size && feature < last;) {
      const uint32_t posting = features[feature];
      const bool behind = posting < probes.begins[probe];
      starts[count] = {probe, feature};
      count += !behind & (posting < probes.ends[probe]);
      feature += behind;
      probe += !behind;
    }
    for (int64_t i = 0; i < count; ++i) {
      if (i + 16 < count) __builtin_prefetch(postings.signatures + features[starts[i + 16].feature]);
      const int32_t probe = starts[i].probe;
      const size_t before = matches.size();
      for (uint32_t at = starts[i].feature; at < last && features[at] < probes.ends[probe]; ++at) {
        const float value = kernel[hamming(probes.signatures[probe], postings.signatures[features[at]])];
        if (value > 0) matches.push_back({probe, at, value * probes.weights[probe]});
      }
      const size_t burst = matches.size() - before;
      for (size_t k = before; burst > 1 && k < matches.size(); ++k) matches[k].weight /= std::sqrt(float(burst));
    }
  });
  return matches;
}

}  // namespace insearch
