#include "bindings/graph.h"

#include "graph/buffer.h"

namespace insearch::graph {
namespace {

template <class T>
std::unique_ptr<Graph> build(const Array<T>& vectors, int64_t k) {
  require(vectors.ndim() == 2, "vectors must be a matrix");
  const int64_t size = vectors.shape(0), dimensions = vectors.shape(1);
  return std::make_unique<Graph>(size, k, [&](RankKey* keys) {
    const int64_t stride = Units::stride_for(dimensions);
    const Buffer<float> values = allocate<float>(size * stride);
    const Units units{size, stride, values.get()};
    normalise(vectors.data(), dimensions, units);
    if (k) find_neighbours(units, k, keys);
  });
}

py::tuple neighbours(const Graph& graph) {
  const Array<RankKey>& keys = graph.keys;
  Array<int64_t> nodes({keys.shape(0), keys.shape(1)});
  Array<float> cosines({keys.shape(0), keys.shape(1)});
  std::transform(keys.data(), keys.data() + keys.size(), nodes.mutable_data(), item_of);
  std::transform(keys.data(), keys.data() + keys.size(), cosines.mutable_data(), score_of);
  return py::make_tuple(nodes, cosines);
}

py::tuple edges(const Graph& graph) {
  const auto copy = [](const auto& values) { return py::array(values.size(), values.data()); };
  return py::make_tuple(copy(graph.edges->weights), copy(graph.edges->columns), copy(graph.edges->starts));
}

Array<double> multiply(const Graph& graph, const Array<double>& in) {
  require(in.size() == graph.edges->nodes(), "there must be one value for each node");
  Array<double> out(in.size());
  py::gil_scoped_release(), graph.multiplier->multiply(in.data(), out.mutable_data());
  return out;
}

const Binding graph_binding([](py::module_& module) {
  py::class_<Graph>(module, "Graph", py::module_local())
      .def(py::init(&build<float>))
      .def(py::init(&build<double>))
      .def("neighbours", neighbours)
      .def("edges", edges)
      .def("multiply", multiply);
});

}  // namespace
}  // namespace insearch::graph
