// The bindings of arrays.h. insearch/native/device_array.py allocates each result, and passes it as `to`.
#include <pybind11/complex.h>
#include <pybind11/stl.h>

#include <cmath>

#include "arrays.h"
#include "bindings/gpu_array.h"
#include "features/features.h"
#include "signed/signed.h"

namespace insearch::arrays {
namespace {

using Arrays = std::vector<const BorrowedArray*>;
using Released = py::call_guard<py::gil_scoped_release>;

constexpr const char* kWrongShape = "an array on the GPU has the wrong shape";

Bytes bytes_of(const BorrowedArray& array) { return {array.data, size_t(array.size()) * array.bits / 8}; }

std::vector<Bytes> bytes_of(const Arrays& arrays) {
  std::vector<Bytes> parts;
  for (const BorrowedArray* array : arrays) parts.push_back(bytes_of(*array));
  return parts;
}

void require_room(const std::vector<Bytes>& parts, size_t room) {
  for (const Bytes& part : parts) room -= part.size;
  require(room == 0, kWrongShape);
}

// Each array is one picture, or a batch of them.
std::vector<Picture> pictures_of(const Arrays& arrays) {
  std::vector<Picture> pictures;
  for (const BorrowedArray* array : arrays) {
    require(array->shape.size() >= 3 && array->shape.back() == 3 && array->size() > 0, kWrongShape);
    const int64_t width = array->shape.end()[-2], height = array->shape.end()[-3];
    for (int64_t at = 0; at < array->size(); at += width * height * 3) {
      pictures.push_back({array->values<uint8_t>() + at, int(width), int(height)});
    }
  }
  return pictures;
}

// It keeps the GIL: the pool answers in microseconds, and getting the GIL back can take far longer.
py::tuple allocate_for_python(size_t bytes) {
  using Memory = std::shared_ptr<void>;
  auto* memory = new Memory(allocate(bytes));
  return py::make_tuple(py::capsule(memory, [](void* held) { delete static_cast<Memory*>(held); }),
                        reinterpret_cast<uintptr_t>(memory->get()));
}

Bytes host_bytes(const py::array& array) {
  require(array.flags() & py::array::c_style, "an array must be C-contiguous");
  return {array.data(), size_t(array.nbytes())};
}

void upload_arrays(const std::vector<py::array>& arrays, const BorrowedArray& to) {
  std::vector<Bytes> parts;
  for (const py::array& array : arrays) parts.push_back(host_bytes(array));
  require_room(parts, bytes_of(to).size);
  py::gil_scoped_release(), upload(parts, to.data);
}

void download_array(const BorrowedArray& from, py::array to) {
  require_room({host_bytes(to)}, bytes_of(from).size);
  void* host = to.mutable_data();
  py::gil_scoped_release(), download(bytes_of(from), host);
}

void concatenate_arrays(const Arrays& arrays, const BorrowedArray& to) {
  require_room(bytes_of(arrays), bytes_of(to).size);
  concatenate(bytes_of(arrays), to.data);
}

void take_rows(const BorrowedArray& from, size_t axis, const Array<int32_t>& given, uint8_t fill,
               const BorrowedArray& to) {
  require(axis < from.shape.size(), kWrongShape);
  const std::vector<int32_t> rows(given.data(), given.data() + given.size());
  py::gil_scoped_release released;
  int64_t tables = 1, row_bytes = from.bits / 8;
  for (size_t i = 0; i < from.shape.size(); ++i) (i < axis ? tables : row_bytes) *= i == axis ? 1 : from.shape[i];
  for (int32_t row : rows) require(row < from.shape[axis], "a row is beyond the array");
  require(bytes_of(to).size == tables * rows.size() * row_bytes, kWrongShape);
  take(from.data, tables, from.shape[axis], row_bytes, rows, fill, to.data);
}

void resize_pictures(const Arrays& arrays, int filter, const BorrowedArray& to) {
  const std::vector<Picture> pictures = pictures_of(arrays), results = pictures_of({&to});
  require(pictures.size() == results.size(), kWrongShape);
  resize(pictures, results[0].width, results[0].height, Filter(filter), to.values<uint8_t>());
}

void cut_pictures(const Arrays& arrays, const Array<int64_t>& numbers, const Array<std::complex<double>>& scales,
                  const Array<std::complex<double>>& shifts, const BorrowedArray& to) {
  const std::vector<Picture> pictures = pictures_of(arrays), results = pictures_of({&to});
  const py::ssize_t count = results.size();
  require(numbers.size() == count && scales.size() == count && shifts.size() == count, kWrongShape);
  require(results[0].width == results[0].height, kWrongShape);
  std::vector<Cut> cuts;
  for (py::ssize_t i = 0; i < count; ++i) {
    require(std::isfinite(std::norm(scales.data()[i]) + std::norm(shifts.data()[i])), "a cut must be finite");
    cuts.push_back({pictures.at(numbers.data()[i]), scales.data()[i], shifts.data()[i]});
  }
  py::gil_scoped_release(), cut_out(cuts, results[0].width, to.values<uint8_t>());
}

void picture_planes(const Arrays& arrays, int margin, bool bgr, bool mirrored, float divisor, float offset,
                    const BorrowedArray& to) {
  const std::vector<Picture> pictures = pictures_of(arrays);
  require(to.shape.size() == 4 && to.shape[0] == int64_t(pictures.size()) && to.shape[1] == 3, kWrongShape);
  planes(pictures, {int(to.shape[3]), int(to.shape[2]), margin, bgr, mirrored, divisor, offset}, to.values<float>());
}

void tokens_as_bytes(const BorrowedArray& tokens, const BorrowedArray& to) {
  require(tokens.shape.size() == 2 && to.shape.size() == 2 && to.shape[0] == tokens.shape[0], kWrongShape);
  token_bytes(tokens.values<float>(), tokens.shape[0], tokens.shape[1], to.shape[1], to.values<uint8_t>());
}

void whiten_tokens(const BorrowedArray& tokens, const BorrowedArray& projection, const BorrowedArray& shift,
                   float scale, const BorrowedArray& codes, const BorrowedArray& signatures) {
  require(tokens.shape.size() == 2, kWrongShape);
  const int64_t count = tokens.shape[0], depth = tokens.shape[1];
  require(projection.size() == depth * kSignatureBits && shift.size() == kSignatureBits &&
              codes.size() == count * kSignatureBits && signatures.size() == count * kSignatureBits / 32,
          kWrongShape);
  whiten(tokens.values<uint8_t>(), count, depth, projection.values<float>(), shift.values<float>(), scale,
         codes.values<uint8_t>(), signatures.values<uint32_t>());
}

// Picture i's descriptors go to the start of to[i]. Returns each picture's count, and all their frames.
py::tuple extract_in_place(const Arrays& arrays, const features::Options& options, const BorrowedArray& to) {
  std::vector<features::Picture> pictures;
  const int64_t each = int64_t(options.count) * options.dimensions();
  for (const Picture& one : pictures_of(arrays)) {
    pictures.push_back({one.pixels, one.width, one.height, 3, true, to.values<uint8_t>() + pictures.size() * each});
  }
  require(to.size() == int64_t(pictures.size()) * each, kWrongShape);
  std::vector<int64_t> counts;
  std::vector<features::Frame> frames;
  {
    py::gil_scoped_release released;
    for (const features::Features& found : features::extract(pictures, options)) {
      counts.push_back(found.frames.size());
      frames.insert(frames.end(), found.frames.begin(), found.frames.end());
    }
  }
  const py::ssize_t count = frames.size();
  return py::make_tuple(counts, Array<float>({count, py::ssize_t(6)}, reinterpret_cast<const float*>(frames.data())));
}

const Binding binding([](py::module_& module) {
  module.def("allocate", allocate_for_python);
  module.def("upload", upload_arrays);
  module.def("download", download_array);
  module.def("concatenate", concatenate_arrays, Released());
  module.def("take", take_rows);
  module.def("all_finite", [](const Arrays& arrays) { return all_finite(bytes_of(arrays)); }, Released());
  module.def("resize", resize_pictures, Released());
  module.def("cut_out", cut_pictures);
  module.def("planes", picture_planes, Released());
  module.def("token_bytes", tokens_as_bytes, Released());
  module.def("whiten", whiten_tokens, Released());
  module.def("extract_in_place", extract_in_place);
});

}  // namespace
}  // namespace insearch::arrays
