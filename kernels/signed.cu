// The selective match kernel of csrc/signed/signed.h. A block takes a probe and a thread a posting, so signatures are
// read in whole lines. The thread with a document's first match in the word scores that document's run. Sums are
// doubles, whose order of addition is lost in the rounding to float.
#include <algorithm>

#include "runtime.cuh"
#include "signed/signed.h"

namespace insearch {
namespace {

constexpr int kThreads = 128;

__global__ void score_probes(SignedPostings postings, Probes probes, const float* kernel, double* sums) {
  const Signature signature = probes.signatures[blockIdx.x];
  const uint32_t begin = probes.begins[blockIdx.x], end = probes.ends[blockIdx.x];
  const auto matches = [&](uint32_t at) { return kernel[hamming(signature, postings.signatures[at])] > 0; };
  for (uint64_t next = uint64_t(begin) + threadIdx.x; next < end; next += kThreads) {
    uint32_t at = uint32_t(next), earlier = at;
    if (!matches(at)) continue;
    const int document = postings.documents[at];
    while (earlier > begin && postings.documents[earlier - 1] == document && !matches(earlier - 1)) --earlier;
    if ((earlier > begin && postings.documents[earlier - 1] == document) || document >= postings.document_count)
      continue;
    atomicAdd(sums + document, double(probes.weights[blockIdx.x] * score_run(postings, signature, kernel, at, end)));
  }
}

}  // namespace

struct SignedScorer::Resident {
  DeviceArray<uint16_t> documents;
  DeviceArray<Signature> signatures;
};

SignedScorer::SignedScorer(const SignedPostings& postings)
    : postings(postings),
      resident_(
          new Resident{{postings.documents, size_t(postings.size)}, {postings.signatures, size_t(postings.size)}}) {
  synchronize();
}

SignedScorer::~SignedScorer() = default;

void SignedScorer::score(const Probes& probes, const float* kernel, float* scores) const {
  const DeviceArray<uint32_t> begins(probes.begins, probes.size), ends(probes.ends, probes.size);
  const DeviceArray<Signature> signatures(probes.signatures, probes.size);
  const DeviceArray<float> weights(probes.weights, probes.size), table(kernel, kSignatureBits + 1);
  DeviceArray<double> sums(postings.document_count);
  sums.fill_bytes(0);
  launch(
      score_probes, unsigned(probes.size), kThreads, 0,
      SignedPostings{resident_->documents.data(), resident_->signatures.data(), postings.size, postings.document_count},
      Probes{begins.data(), ends.data(), signatures.data(), weights.data(), probes.size}, table.data(), sums.data());
  std::vector<double> host(sums.size());
  sums.download(host.data(), host.size());
  std::copy(host.begin(), host.end(), scores);
}

}  // namespace insearch
