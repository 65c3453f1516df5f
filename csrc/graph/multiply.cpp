// The product of the graph's sparse matrix with a vector, by rows.
#include "common/parallel.h"
#include "graph/graph.h"

namespace insearch::graph {
namespace {

class CpuMultiplier : public Multiplier {
 public:
  explicit CpuMultiplier(const Edges& edges) : edges_(edges) {}

  void multiply(const double* in, double* out) const override {
    const int32_t* columns = edges_.columns.data();
    const float* weights = edges_.weights.data();
    parallel_for(edges_.nodes(), 256, [&](int64_t begin, int64_t end) {
      for (int64_t node = begin; node < end; ++node) {
        double sums[4] = {};
        int64_t i = edges_.starts[node];
        for (; i + 4 <= edges_.starts[node + 1]; i += 4) {
          for (int j = 0; j < 4; ++j) sums[j] += weights[i + j] * in[columns[i + j]];
        }
        for (; i < edges_.starts[node + 1]; ++i) sums[0] += weights[i] * in[columns[i]];
        out[node] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
      }
    });
  }

 private:
  const Edges& edges_;
};

}  // namespace

std::unique_ptr<Multiplier> make_multiplier(const Edges& edges) { return std::make_unique<CpuMultiplier>(edges); }

}  // namespace insearch::graph
