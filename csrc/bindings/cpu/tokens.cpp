#include "tokens/tokens.h"

#include <algorithm>

#include "bindings/bind.h"

namespace insearch {
namespace {

StoredTokens stored_of(const Array<uint64_t>& signatures, const Array<uint32_t>& positions,
                       const Array<int64_t>& starts) {
  const py::ssize_t pictures = starts.size() - 1;
  const int64_t* bounds = starts.data();
  const auto unfit = [](int64_t first, int64_t last) { return last <= first || last > first + kMostTokens; };
  require(pictures >= 0 && bounds[0] == 0 && bounds[pictures] == positions.size() &&
              signatures.size() == 2 * positions.size() &&
              std::adjacent_find(bounds, bounds + pictures + 1, unfit) == bounds + pictures + 1,
          "the stored tokens don't fit their pictures");
  return {reinterpret_cast<const Signature*>(signatures.data()), positions.data(), bounds, pictures};
}

py::tuple match(const Array<float>& vectors, const Array<float>& points, const Array<int32_t>& next,
                const Array<int64_t>& views, float crowding, const Array<uint64_t>& signatures,
                const Array<uint32_t>& positions, const Array<int64_t>& starts) {
  const StoredTokens stored = stored_of(signatures, positions, starts);
  const py::ssize_t size = points.size() / 2, view_count = views.size() - 1, pictures = stored.pictures;
  require(vectors.size() == size * kSignatureBits && points.size() == 2 * size && next.size() == 2 * size &&
              std::all_of(next.data(), next.data() + 2 * size, [&](int32_t token) { return token < size; }) &&
              view_count >= 0 && views.data()[0] == 0 && views.data()[view_count] == size &&
              std::is_sorted(views.data(), views.data() + views.size()),
          "the query's tokens don't fit together");
  Array<float> weights({pictures, size}), support({pictures, size}), regions({pictures, py::ssize_t(kSignatureBits)});
  Array<uint32_t> nearest({pictures, size});
  const TokenMatches out{weights.mutable_data(), nearest.mutable_data(), support.mutable_data(),
                         regions.mutable_data()};
  {
    py::gil_scoped_release released;
    match_tokens({vectors.data(), points.data(), next.data(), views.data(), size, view_count, crowding}, stored, out);
  }
  return py::make_tuple(weights, nearest, support, regions);
}

py::tuple extents(const Array<float>& matched, const Array<uint64_t>& signatures, const Array<uint32_t>& positions,
                  const Array<int64_t>& starts) {
  const StoredTokens stored = stored_of(signatures, positions, starts);
  require(matched.size() == stored.pictures * kSignatureBits, "each picture needs a direction");
  Array<double> boxes({stored.pictures, int64_t(4)});
  Array<float> contents({stored.pictures, int64_t(kSignatureBits)});
  py::gil_scoped_release(), find_extents(stored, matched.data(), boxes.mutable_data(), contents.mutable_data());
  return py::make_tuple(boxes, contents);
}

const Binding tokens_binding([](py::module_& module) {
  module.def("match_tokens", match);
  module.def("find_extents", extents);
});

}  // namespace
}  // namespace insearch
