#pragma once

#include "harness/model/operator.h"
#include "harness/run/plugins/python.h"

namespace warpgauge::harness {

// `declared` is what the plug-in host says of the operator at this index.
void add_python_operator(Operators& operators, size_t index, const python::Json& declared);

}  // namespace warpgauge::harness
