#include "signed/sign.h"

#include <algorithm>

#include "bindings/gpu_array.h"
#include "signed/signed.h"

namespace insearch {
namespace {

std::unique_ptr<Signer> make_signer(const Array<uint8_t>& origins, const Array<int16_t>& weights) {
  require(origins.ndim() == 2 && origins.shape(1) > 0 && origins.shape(1) <= kMostSignedDimensions &&
              weights.size() == kSignatureBits * origins.shape(1),
          "the origins don't fit the projection");
  const Projection projection{origins.data(), weights.data(), origins.shape(0), int(origins.shape(1))};
  py::gil_scoped_release released;
  return std::make_unique<Signer>(projection);
}

Array<uint8_t> sign(const Signer& signer, const uint8_t* descriptors, int64_t bytes, bool on_gpu,
                    const Array<uint32_t>& words) {
  const py::ssize_t count = words.shape(0), k = words.shape(1), vocabulary = signer.projection.words;
  require(bytes == count * signer.projection.dimensions && words.size() == count * k,
          "the descriptors don't fit the projection");
  require(std::all_of(words.data(), words.data() + words.size(), [&](uint32_t word) { return word < vocabulary; }),
          "a word is beyond the vocabulary");
  Array<uint8_t> signatures({count, k, py::ssize_t(kSignatureBits / 8)});
  {
    py::gil_scoped_release released;
    signer.sign(descriptors, on_gpu, words.data(), count, int(k), signatures.mutable_data());
  }
  return signatures;
}

const Binding sign_binding([](py::module_& module) {
  py::class_<Signer>(module, "Signer", py::module_local())
      .def(py::init(&make_signer), py::arg().noconvert(), py::arg().noconvert(), py::keep_alive<1, 2>(),
           py::keep_alive<1, 3>())
      .def("sign",
           [](const Signer& signer, const Array<uint8_t>& descriptors, const Array<uint32_t>& words) {
             return sign(signer, descriptors.data(), descriptors.size(), false, words);
           })
      .def("sign_in_place", [](const Signer& signer, const BorrowedArray& descriptors, const Array<uint32_t>& words) {
        return sign(signer, descriptors.values<uint8_t>(), descriptors.size(), true, words);
      });
});

}  // namespace
}  // namespace insearch
