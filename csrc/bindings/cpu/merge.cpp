#include "signed/merge.h"

#include "bindings/bind.h"

namespace insearch {
namespace {

MergePart part_of(const SignedSegment& segment, const Array<int32_t>& numbers, const Array<uint32_t>& bases) {
  require(numbers.size() == segment.postings.document_count && bases.size() == segment.directory.size,
          kDamagedPostings);
  return {segment, numbers.data(), bases.data()};
}

py::tuple kept(const SignedSegment& segment, const Array<int32_t>& numbers) {
  Array<uint32_t> postings(segment.directory.size), documents(segment.directory.size);
  const MergePart part = part_of(segment, numbers, postings);
  py::gil_scoped_release(), count_kept(part, postings.mutable_data(), documents.mutable_data());
  return py::make_tuple(postings, documents);
}

void documents(const SignedSegment& segment, const Array<int32_t>& numbers, const Array<uint32_t>& bases, int64_t first,
               Array<uint16_t> out) {
  const MergePart part = part_of(segment, numbers, bases);
  py::gil_scoped_release(), copy_documents(part, first, out.size(), out.mutable_data());
}

void signatures(const SignedSegment& segment, const Array<int32_t>& numbers, const Array<uint32_t>& bases,
                int64_t first, Array<uint64_t> out) {
  const MergePart part = part_of(segment, numbers, bases);
  auto* into = reinterpret_cast<Signature*>(out.mutable_data());
  py::gil_scoped_release(), copy_signatures(part, first, out.size() / 2, into);
}

Array<uint32_t> features(const SignedSegment& segment, const Array<int32_t>& numbers, const Array<uint32_t>& bases,
                         int begin, int end) {
  const MergePart part = part_of(segment, numbers, bases);
  require(0 <= begin && begin <= end && end <= segment.postings.document_count, "a document is beyond the index");
  const int64_t size = int64_t(segment.feature_starts[end]) - segment.feature_starts[begin];
  require(size >= 0 && size <= segment.postings.size, kDamagedPostings);
  Array<uint32_t> postings(size);
  py::gil_scoped_release(), list_features(part, begin, end, postings.mutable_data());
  return postings;
}

const Binding merge_binding([](py::module_& module) {
  module.def("count_kept", kept);
  module.def("copy_documents", documents);
  module.def("copy_signatures", signatures);
  module.def("list_features", features);
});

}  // namespace
}  // namespace insearch
