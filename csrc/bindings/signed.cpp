#include "signed/signed.h"

#include "bindings/bind.h"
#include "common/parallel.h"

namespace insearch {
namespace {

constexpr const char* kDamaged = "the postings are damaged";

const Signature* as_signatures(const Array<uint64_t>& array, int64_t count) {
  require(array.size() == 2 * count, "each signature must have 128 bits");
  return reinterpret_cast<const Signature*>(array.data());
}

// ranges is (2, n): the first posting of each probe's word, and the one after its last.
Probes as_probes(const SignedScorer& scorer, const Array<uint32_t>& ranges, const Array<uint64_t>& signatures,
                 const Array<float>& weights, const Array<float>& kernel) {
  const int64_t size = weights.size();
  require(ranges.size() == 2 * size && kernel.size() == kSignatureBits + 1, "the probes' arrays differ in length");
  const Probes probes{ranges.data(), ranges.data() + size, as_signatures(signatures, size), weights.data(), size};
  for (int64_t i = 0; i < size; ++i) {
    require(probes.begins[i] <= probes.ends[i] && probes.ends[i] <= scorer.postings.size, kDamaged);
  }
  return probes;
}

Array<float> score(const SignedScorer& scorer, const Array<uint32_t>& ranges, const Array<uint64_t>& signatures,
                   const Array<float>& weights, const Array<float>& kernel) {
  const Probes probes = as_probes(scorer, ranges, signatures, weights, kernel);
  Array<float> scores(scorer.postings.document_count);
  {
    py::gil_scoped_release released;
    scorer.score(probes, kernel.data(), scores.mutable_data());
  }
  return scores;
}

py::tuple match(const SignedScorer& scorer, const Array<uint32_t>& ranges, const Array<uint64_t>& signatures,
                const Array<float>& weights, const Array<float>& kernel, const Array<uint32_t>& features,
                const Array<uint32_t>& firsts, const Array<uint32_t>& lasts) {
  const Probes probes = as_probes(scorer, ranges, signatures, weights, kernel);
  require(firsts.size() == lasts.size(), "the documents' arrays differ in length");
  std::vector<std::vector<Match>> found(firsts.size());
  {
    py::gil_scoped_release released;
    const Pairer pairer(scorer.postings, probes, kernel.data());
    parallel_for(firsts.size(), 4, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        require(lasts.data()[i] <= features.size(), kDamaged);
        found[i] = pairer.pair(features.data(), firsts.data()[i], lasts.data()[i]);
      }
    });
  }
  Array<int64_t> starts(found.size() + 1);
  int64_t* start = starts.mutable_data();
  start[0] = 0;
  for (size_t i = 0; i < found.size(); ++i) start[i + 1] = start[i] + found[i].size();
  Array<int64_t> probe(start[found.size()]), feature(probe.size());
  Array<float> weight(probe.size());
  int64_t *next_probe = probe.mutable_data(), *next_feature = feature.mutable_data();
  float* next_weight = weight.mutable_data();
  for (const auto& matches : found) {
    for (const Match& one : matches)
      *next_probe++ = one.probe, *next_feature++ = one.feature, *next_weight++ = one.weight;
  }
  return py::make_tuple(starts, probe, feature, weight);
}

const Binding binding([](py::module_& module) {
  py::class_<SignedScorer>(module, "SignedScorer", py::module_local())
      .def(py::init([](const Array<uint16_t>& documents, const Array<uint64_t>& signatures, int document_count) {
             require(document_count >= 0, kDamaged);
             const SignedPostings postings{documents.data(), as_signatures(signatures, documents.size()),
                                           documents.size(), document_count};
             py::gil_scoped_release released;
             return std::make_unique<SignedScorer>(postings);
           }),
           py::arg().noconvert(), py::arg().noconvert(), py::arg(), py::keep_alive<1, 2>(), py::keep_alive<1, 3>())
      .def("score", score)
      .def("match", match);
});

}  // namespace
}  // namespace insearch
