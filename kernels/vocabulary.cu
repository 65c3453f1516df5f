#include "runtime.cuh"
#include "vocabulary/forest.h"

namespace insearch::vocabulary {

struct Searcher::State {};
Searcher::Searcher(const Forest&) { throw DeviceError("the vocabulary has no CUDA search in this build"); }
Searcher::~Searcher() = default;
void Searcher::search(Rows, const Request&, int32_t*, float*) const {}

}  // namespace insearch::vocabulary
