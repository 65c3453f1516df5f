#include "graph/graph.h"

#include <optional>

#include "bindings/bind.h"
#include "graph/buffer.h"

namespace insearch::graph {
namespace {

class Graph {
 public:
  template <class T>
  Graph(const Array<T>& vectors, int64_t k) {
    require(vectors.ndim() == 2 && k >= 0 && k <= vectors.shape(0), "vectors must be a matrix of at least k rows");
    const int64_t size = vectors.shape(0), dimensions = vectors.shape(1);
    keys_ = Array<RankKey>({size, k});
    py::gil_scoped_release released;
    const int64_t stride = ceil_div(dimensions, Units::kLanes) * Units::kLanes;
    const Buffer<float> values = allocate<float>(size * stride);
    const Units units{size, stride, values.get()};
    normalise(vectors.data(), dimensions, units);
    if (k) find_neighbours(units, k, keys_.mutable_data());
    edges_.emplace(keys_.data(), size, k);
    multiplier_ = make_multiplier(*edges_);
  }

  py::tuple neighbours() const {
    Array<int64_t> nodes({keys_.shape(0), keys_.shape(1)});
    Array<float> cosines({keys_.shape(0), keys_.shape(1)});
    std::transform(keys_.data(), keys_.data() + keys_.size(), nodes.mutable_data(), item_of);
    std::transform(keys_.data(), keys_.data() + keys_.size(), cosines.mutable_data(), score_of);
    return py::make_tuple(nodes, cosines);
  }

  py::tuple edges() const {
    const auto copy = [](const auto& values) { return py::array(values.size(), values.data()); };
    return py::make_tuple(copy(edges_->weights), copy(edges_->columns), copy(edges_->starts));
  }

  Array<double> multiply(const Array<double>& in) const {
    require(in.size() == edges_->nodes(), "there must be one value for each node");
    Array<double> out(in.size());
    py::gil_scoped_release(), multiplier_->multiply(in.data(), out.mutable_data());
    return out;
  }

 private:
  Array<RankKey> keys_;
  std::optional<Edges> edges_;
  std::unique_ptr<Multiplier> multiplier_;
};

const Binding binding([](py::module_& module) {
  py::class_<Graph>(module, "Graph", py::module_local())
      .def(py::init<const Array<float>&, int64_t>())
      .def(py::init<const Array<double>&, int64_t>())
      .def("neighbours", &Graph::neighbours)
      .def("edges", &Graph::edges)
      .def("multiply", &Graph::multiply);
});

}  // namespace
}  // namespace insearch::graph
