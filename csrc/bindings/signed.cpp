#include <pybind11/stl.h>

#include "bindings/bind.h"
#include "signed/group.h"

namespace insearch {
namespace {

const Signature* as_signatures(const Array<uint64_t>& array, int64_t count) {
  require(array.size() == 2 * count, "each signature must have 128 bits");
  return reinterpret_cast<const Signature*>(array.data());
}

// The segment points into the arrays of `arrays`, which signed/signed.h describes.
SignedSegment signed_segment_of(const py::dict& arrays) {
  const auto named = [&](const char* name, auto type) {
    using Wanted = Array<decltype(type)>;
    require(arrays.contains(name) && py::isinstance<Wanted>(arrays[name]), kDamagedPostings);
    return py::reinterpret_borrow<Wanted>(arrays[name]);
  };
  const auto numbers = [&](const char* name) { return named(name, uint32_t()); };
  const Array<uint32_t> words = numbers("words"), starts = numbers("word_starts"), frequencies = numbers("frequencies");
  const Array<uint32_t> bounds = numbers("feature_starts"), features = numbers("feature_postings");
  const Array<uint32_t> positions = numbers("positions");
  const Array<uint16_t> documents = named("posting_documents", uint16_t());
  const int64_t slots = words.size() - 1, size = documents.size();  // the last word is a sentinel
  require(slots >= 0 && starts.size() > slots && frequencies.size() >= slots && bounds.size() >= 1 &&
              bounds.size() <= INT32_MAX && features.size() == size && positions.size() == size,
          kDamagedPostings);
  return {{words.data(), starts.data(), frequencies.data(), slots},
          {documents.data(), as_signatures(named("signatures", uint64_t()), size), size, int(bounds.size() - 1)},
          bounds.data(),
          features.data(),
          positions.data(),
          nullptr};
}

Query query_of(const Array<uint32_t>& words, const Array<uint64_t>& signatures, const Array<float>& weights,
               const Array<float>& kernel) {
  require(weights.size() == words.size() && words.size() <= INT32_MAX && kernel.size() == kSignatureBits + 1,
          "the probes' arrays differ in length");
  return {{words.data(), words.size()}, as_signatures(signatures, words.size()), weights.data(), kernel.data()};
}

Array<float> score(const SignedGroup& group, const Array<uint32_t>& words, const Array<uint64_t>& signatures,
                   const Array<float>& weights, const Array<float>& kernel) {
  const Query query = query_of(words, signatures, weights, kernel);
  Array<float> scores(group.documents());
  py::gil_scoped_release(), group.score(query, scores.mutable_data());
  return scores;
}

Array<int64_t> frequencies(const SignedGroup& group, const Array<uint32_t>& words) {
  Array<int64_t> totals(words.size());
  py::gil_scoped_release(), group.count({words.data(), words.size()}, totals.mutable_data());
  return totals;
}

py::tuple match(const SignedGroup& group, const Array<uint32_t>& words, const Array<uint64_t>& signatures,
                const Array<float>& weights, const Array<float>& kernel, const Array<uint32_t>& documents) {
  const Query query = query_of(words, signatures, weights, kernel);
  const auto found = (py::gil_scoped_release(), group.match(query, documents.data(), documents.size()));
  Array<int64_t> starts(found.size() + 1);
  int64_t* start = starts.mutable_data();
  start[0] = 0;
  for (size_t i = 0; i < found.size(); ++i) start[i + 1] = start[i] + found[i].size();
  Array<int64_t> probe(start[found.size()]);
  Array<uint32_t> position(probe.size());
  Array<float> weight(probe.size());
  int64_t* next_probe = probe.mutable_data();
  uint32_t* next_position = position.mutable_data();
  float* next_weight = weight.mutable_data();
  for (const auto& pairs : found) {
    for (const Pair& one : pairs)
      *next_probe++ = one.probe, *next_position++ = one.position, *next_weight++ = one.weight;
  }
  return py::make_tuple(starts, probe, position, weight);
}

const Binding signed_binding([](py::module_& module) {
  py::class_<SignedSegment>(module, "SignedSegment", py::module_local())
      .def(py::init(&signed_segment_of), py::keep_alive<1, 2>());
  py::class_<SignedGroup>(module, "SignedGroup", py::module_local())
      .def(py::init([](const std::vector<SignedSegment*>& segments) {
             py::gil_scoped_release released;
             return make_group(segments);
           }),
           py::keep_alive<1, 2>())
      .def("score", score)
      .def("frequencies", frequencies)
      .def("match", match)
      .def_property_readonly("resident", &SignedGroup::resident);
});

}  // namespace
}  // namespace insearch
