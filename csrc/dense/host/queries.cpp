#include <cmath>

#include "common/require.h"
#include "dense/scan.h"

namespace insearch {

DenseQueries::DenseQueries(const float* values, int count, int dimensions) {
  // A query's length once rounded. A row is at most 128 * sqrt(kMostDenseDimensions) long, so sums fit in 32 bits.
  constexpr double kLength = 32000;
  for (int query = 0; query < count; ++query, values += dimensions) {
    double squares = 0;
    for (int i = 0; i < dimensions; ++i) squares += double(values[i]) * values[i];
    require(std::isfinite(squares), "a query holds NaN or infinity");
    const double scale = squares > 0 ? std::sqrt(squares) / kLength : 1;
    for (int i = 0; i < dimensions; ++i) codes.push_back(int16_t(std::lrint(values[i] / scale)));
    scales.push_back(float(scale));
  }
}

}  // namespace insearch
