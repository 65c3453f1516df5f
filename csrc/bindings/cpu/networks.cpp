#include "networks/networks.h"

#include <pybind11/stl.h>

#include <optional>
#include <string>

#include "bindings/bind.h"
#include "common/parallel.h"

namespace insearch {
namespace {

using namespace networks;

// Packed weights, and the rows of `terms`: the bias, and for int8 the steps and sums.
using Packed = std::pair<Array<int32_t>, Array<float>>;
using PackedStep = std::tuple<int, int, int, int, std::optional<Packed>, std::optional<Array<float>>>;

const Kernels& kernels_named(const std::string& name) {
  for (const Kernels* kernels : supported_kernels()) {
    if (name == kernels->name) return *kernels;
  }
  throw std::invalid_argument("this processor has no instruction set '" + name + "' for networks");
}

Linear linear_of(const Packed& packed) {
  const auto& [weights, terms] = packed;
  require(weights.ndim() == 3 && weights.size() > 0 && weights.size() < INT32_MAX / 4 && weights.shape(2) == kStrip &&
              terms.ndim() == 2 && (terms.shape(0) == 1 || terms.shape(0) == 3) &&
              terms.shape(1) == weights.shape(0) * kStrip,
          "a layer's weights don't fit together");
  const auto term = [&](int row) { return row < packed.second.shape(0) ? packed.second.data(row) : nullptr; };
  return {weights.data(), term(0), term(1), term(2), int(weights.shape(1)), int(terms.shape(1))};
}

class BoundTransformer {
 public:
  // The layers are the embedding, the four of each block, and the last.
  BoundTransformer(std::vector<Packed> layers, const std::string& instructions)
      : layers_(std::move(layers)), kernels_(kernels_named(instructions)) {
    require(layers_.size() % 4 == 2, "a transformer has four layers in each block, and two more");
    network_ = {linear_of(layers_.front()), {}, linear_of(layers_.back())};
    const int width = network_.embed.outputs;
    const auto maps = [](const Linear& layer, int inputs, int outputs) {
      return layer.is_int8() && layer.inputs() == inputs && layer.outputs == outputs;
    };
    bool fits = width % kHead == 0 && !network_.embed.is_int8() && maps(network_.last, width, width);
    for (const Packed* at = &layers_[1]; at != &layers_.back(); at += 4) {
      const Block block{linear_of(at[0]), linear_of(at[1]), linear_of(at[2]), linear_of(at[3])};
      fits = fits && maps(block.mix, width, 3 * width) && maps(block.project, width, width) &&
             block.expand.inputs() == width && maps(block.contract, block.expand.outputs, width);
      network_.blocks.push_back(block);
    }
    require(fits, "a transformer's layers don't fit together");
  }

  Array<float> encode(const Array<float>& inputs, const Array<float>& positions, bool on_all_cores) const {
    require(inputs.ndim() == 2 && positions.ndim() == 2 && inputs.shape(0) == positions.shape(0) &&
                inputs.shape(1) == network_.embed.inputs() && positions.shape(1) == network_.embed.outputs,
            "the tokens don't fit the transformer");
    require(inputs.shape(0) > 0 && inputs.shape(0) <= 65536, "a transformer takes from 1 to 65536 tokens");
    Array<float> tokens({positions.shape(0), positions.shape(1)}, positions.data());
    float* values = tokens.mutable_data();
    {
      py::gil_scoped_release released;
      kernels_.encode(network_, inputs.data(), values, inputs.shape(0), on_all_cores);
    }
    return tokens;
  }

 private:
  const std::vector<Packed> layers_;
  const Kernels& kernels_;
  Transformer network_;
};

class BoundConvolutions {
 public:
  // A step is its operation, its input, the coarser input, the stride, the layer and the slopes.
  BoundConvolutions(std::vector<PackedStep> steps, float centre, const std::string& instructions)
      : packed_(std::move(steps)), kernels_(kernels_named(instructions)) {
    for (const auto& [operation, input, coarser, stride, layer, slopes] : packed_) {
      const Step step{Operation(operation),
                      input,
                      coarser,
                      stride,
                      centre,
                      layer ? linear_of(*layer) : Linear{},
                      slopes ? slopes->data() : nullptr};
      require(operation >= 0 && step.operation <= Operation::dense && (!slopes || slopes->size() == step.layer.outputs),
              "a step of the network doesn't fit together");
      steps_.push_back(step);
    }
  }

  std::vector<Array<float>> run(const Array<uint8_t>& pictures, const std::vector<size_t>& wanted,
                                bool on_all_cores) const {
    require(pictures.ndim() == 4 && pictures.shape(3) == 3 && pictures.size() > 0 &&
                std::max(pictures.shape(1), pictures.shape(2)) <= 1 << 20,
            "pictures must have the shape (count, height, width, 3)");
    const py::ssize_t count = pictures.shape(0);
    const std::vector<Shape> shapes = shapes_of(steps_, pictures.shape(1), pictures.shape(2));
    std::vector<Array<float>> results;
    std::vector<float*> outputs(count * shapes.size());
    for (size_t map : wanted) {
      require(map > 0 && map < shapes.size() && !outputs[map], "a map is wanted twice, or isn't in the network");
      const Shape shape = shapes[map];
      results.emplace_back(std::vector<py::ssize_t>{count, shape.height, shape.width, shape.channels});
      for (py::ssize_t item = 0; item < count; ++item)
        outputs[item * shapes.size() + map] = results.back().mutable_data(item);
    }
    const uint8_t* pixels = pictures.data();
    {
      py::gil_scoped_release released;
      parallel_for(count, on_all_cores ? 1 : count, [&](int64_t begin, int64_t end) {
        for (int64_t item = begin; item < end; ++item)
          kernels_.convolve(steps_, shapes, pixels + item * shapes[0].size(), &outputs[item * shapes.size()]);
      });
    }
    return results;
  }

 private:
  const std::vector<PackedStep> packed_;
  const Kernels& kernels_;
  std::vector<Step> steps_;
};

const Binding networks_binding([](py::module_& module) {
  module.def("network_instructions", [] {
    std::vector<std::string> names;
    for (const Kernels* kernels : supported_kernels()) names.push_back(kernels->name);
    return names;
  });
  py::class_<BoundTransformer>(module, "Transformer", py::module_local())
      .def(py::init<std::vector<Packed>, const std::string&>())
      .def("encode", &BoundTransformer::encode);
  py::class_<BoundConvolutions>(module, "Convolutions", py::module_local())
      .def(py::init<std::vector<PackedStep>, float, const std::string&>())
      .def("run", &BoundConvolutions::run);
});

}  // namespace
}  // namespace insearch
