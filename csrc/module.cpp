// The entry point of _cpu, _cuda and _shim. Each exports the bindings that were linked into it.
#include "bindings/bind.h"

PYBIND11_MODULE(INSEARCH_MODULE, module) { insearch::Binding::apply(module); }
