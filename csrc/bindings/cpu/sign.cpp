#include "signed/sign.h"

#include <algorithm>

#include "bindings/bind.h"
#include "signed/signed.h"

namespace insearch {
namespace {

Array<uint8_t> sign_all(const Array<uint8_t>& descriptors, const Array<uint32_t>& words, const Array<uint8_t>& origins,
                        const Array<int16_t>& projection) {
  const py::ssize_t count = descriptors.shape(0), dimensions = descriptors.shape(1), k = words.shape(1);
  require(dimensions > 0 && dimensions <= kMostSignedDimensions && words.size() == count * k &&
              projection.size() == kSignatureBits * dimensions,
          "the descriptors don't fit the projection");
  const py::ssize_t vocabulary = origins.size() / dimensions;
  require(std::all_of(words.data(), words.data() + words.size(), [&](uint32_t word) { return word < vocabulary; }),
          "a word is beyond the vocabulary");
  Array<uint8_t> signatures({count, k, py::ssize_t(kSignatureBits / 8)});
  {
    py::gil_scoped_release released;
    sign(descriptors.data(), words.data(), count, int(k), origins.data(), projection.data(), int(dimensions),
         signatures.mutable_data());
  }
  return signatures;
}

const Binding binding([](py::module_& module) { module.def("sign", sign_all); });

}  // namespace
}  // namespace insearch
