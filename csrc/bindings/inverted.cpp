#include <pybind11/stl.h>

#include <algorithm>
#include <optional>

#include "bindings/bind.h"
#include "inverted/builder.h"

namespace insearch::inverted {
namespace {

Rows rows_of(const Array<int64_t>& starts, const Array<int32_t>& words, const Array<float>& counts) {
  const int64_t *begin = starts.data(), *end = begin + starts.size();
  require(begin < end && *begin >= 0 && std::is_sorted(begin, end) && end[-1] <= std::min(words.size(), counts.size()),
          "the sparse matrix has an invalid indptr");
  return {starts.size() - 1, begin, words.data(), counts.data()};
}

void add(Builder& builder, const Array<int64_t>& starts, const Array<int32_t>& words, const Array<float>& counts) {
  const Rows rows = rows_of(starts, words, counts);
  py::gil_scoped_release released;
  builder.add(rows);
}

py::dict finish(Builder& builder) {
  const Builder::Size size = (py::gil_scoped_release(), builder.finish());
  Array<uint32_t> words(size.slots), frequencies(size.slots);
  Array<uint64_t> offsets(size.slots + 1);
  Array<uint8_t> lists(size.bytes);
  {
    py::gil_scoped_release released;
    builder.write(words.mutable_data(), frequencies.mutable_data(), offsets.mutable_data(), lists.mutable_data());
  }
  using namespace py::literals;
  return py::dict("words"_a = words, "frequencies"_a = frequencies, "offsets"_a = offsets, "lists"_a = lists);
}

// Keeps alive the arrays that the postings and the scorer point into.
class Index {
 public:
  Index(int64_t documents, int64_t vocabulary, int64_t tile, Array<uint32_t> words, Array<uint32_t> frequencies,
        Array<uint64_t> offsets, Array<uint8_t> bytes, int64_t collection, std::optional<Array<uint32_t>> shared,
        std::optional<Array<float>> inverse_norms)
      : inverse_norms(inverse_norms ? *inverse_norms : Array<float>(documents)),
        kept_(py::make_tuple(words, frequencies, offsets, bytes, shared)) {
    require(frequencies.size() == words.size() && offsets.size() == words.size() + 1 &&
                this->inverse_norms.size() == documents && (!shared || shared->size() == vocabulary),
            kDamagedMessage);
    const Lists lists{documents,    vocabulary,         tile,           words.size(),
                      words.data(), frequencies.data(), offsets.data(), bytes.data()};
    py::gil_scoped_release released;
    postings_.emplace(lists, bytes.size(), Statistics{collection, shared ? shared->data() : nullptr});
    if (!inverse_norms) postings_->inverse_norms(this->inverse_norms.mutable_data());
    scorer_ = make_scorer(*postings_, this->inverse_norms.data());
  }

  py::tuple search(const Array<int64_t>& starts, const Array<int32_t>& words, const Array<float>& counts,
                   int64_t k) const {
    const Rows queries = rows_of(starts, words, counts);
    require(k >= 1, "k must be at least 1");
    Array<int64_t> documents({queries.size, k});
    Array<float> scores({queries.size, k});
    {
      py::gil_scoped_release released;
      scorer_->search(queries, {k, documents.mutable_data(), scores.mutable_data()});
    }
    return py::make_tuple(documents, scores);
  }

  Array<float> inverse_norms;

 private:
  py::tuple kept_;
  std::optional<Postings> postings_;
  std::unique_ptr<Scorer> scorer_;
};

const Binding inverted_binding([](py::module_& module) {
  py::class_<Builder>(module, "InvertedBuilder", py::module_local())
      .def(py::init<int64_t, int>())
      .def("add", add)
      .def("finish", finish);
  py::class_<Index>(module, "InvertedIndex", py::module_local())
      .def(py::init<int64_t, int64_t, int64_t, Array<uint32_t>, Array<uint32_t>, Array<uint64_t>, Array<uint8_t>,
                    int64_t, std::optional<Array<uint32_t>>, std::optional<Array<float>>>())
      .def_readonly("inverse_norms", &Index::inverse_norms)
      .def("search", &Index::search);
});

}  // namespace
}  // namespace insearch::inverted
