#include <algorithm>

#include "common/parallel.h"
#include "common/simd.h"
#include "signed/group.h"

namespace insearch {
namespace {

constexpr int64_t kPostingsPerPart = 100'000;
constexpr int64_t kMostParts = 16;

void score_probes(const SignedPostings& postings, const Probes& probes, int64_t first, int64_t last,
                  const float* kernel, float* scores) {
  int radius = kSignatureBits;
  while (radius >= 0 && kernel[radius] == 0) --radius;
  for (int64_t probe = first; probe < last; ++probe) {
    if (probe + 2 < last) __builtin_prefetch(postings.signatures + probes.begins[probe + 2]);
    const Signature signature = probes.signatures[probe];
    for (uint32_t at = probes.begins[probe], end = probes.ends[probe]; at < end;) {
      if (__builtin_expect(hamming(signature, postings.signatures[at]) > radius, 1)) {
        ++at;
        continue;
      }
      const int document = postings.documents[at];
      const float score = score_run(postings, signature, kernel, at, end);
      if (document < postings.document_count) scores[document] += probes.weights[probe] * score;
    }
  }
}

// The probes are cut into parts by the amount of work alone, so that the sums don't depend on the number of threads.
void score_segment(const SignedPostings& postings, const Probes& probes, const float* kernel, float* scores) {
  int64_t work = 0;
  for (int64_t probe = 0; probe < probes.size; ++probe) work += probes.ends[probe] - probes.begins[probe];
  const int64_t parts = std::clamp<int64_t>(work / kPostingsPerPart, 1, kMostParts);
  const int64_t documents = postings.document_count;
  std::vector<float> sums(parts * documents);
  parallel_for(parts, 1, [&](int64_t part, int64_t) {
    vectorised([&] {
      score_probes(postings, probes, probes.size * part / parts, probes.size * (part + 1) / parts, kernel,
                   sums.data() + part * documents);
    });
  });
  std::fill_n(scores, documents, 0.f);
  for (int64_t part = 0; part < parts; ++part) {
    for (int64_t document = 0; document < documents; ++document) scores[document] += sums[part * documents + document];
  }
}

class CpuGroup : public SignedGroup {
 public:
  explicit CpuGroup(const std::vector<SignedSegment*>& segments) {
    for (const SignedSegment* segment : segments) add(*segment);
  }

  void score(const Query& query, float* scores) const override {
    for_each(segments_.size(), [&](int64_t i) {
      std::vector<Range> ranges(query.words.size);
      segments_[i].locate(query.words, ranges.data());
      const LocatedProbes located(query, ranges.data());
      score_segment(segments_[i].postings, located.probes(), query.kernel, scores + first_documents_[i]);
    });
  }
};

}  // namespace

std::unique_ptr<SignedGroup> make_group(const std::vector<SignedSegment*>& segments) {
  return std::make_unique<CpuGroup>(segments);
}

}  // namespace insearch
