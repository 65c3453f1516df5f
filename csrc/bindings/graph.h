// The graph as Python holds it, wherever its vectors came from.
#pragma once

#include <optional>

#include "bindings/bind.h"
#include "graph/graph.h"

namespace insearch::graph {

struct Graph {
  // find(keys) does what find_neighbours does, and runs without the GIL.
  template <class Find>
  Graph(int64_t size, int64_t k, Find find) {
    require(k >= 0 && k <= size, "vectors must have at least k rows");
    keys = Array<RankKey>({size, k});
    py::gil_scoped_release released;
    find(keys.mutable_data());
    edges.emplace(keys.data(), size, k);
    multiplier = make_multiplier(*edges);
  }

  Array<RankKey> keys;
  std::optional<Edges> edges;
  std::unique_ptr<Multiplier> multiplier;
};

}  // namespace insearch::graph
