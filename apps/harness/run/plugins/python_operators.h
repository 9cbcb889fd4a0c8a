#pragma once

#include "harness/model/operator.h"
#include "harness/run/plugins/python.h"

namespace warpgauge::harness {

// FILE:LINE
std::string place_of(const python::Json& declaration);
// `declared` is what the plug-in host says of the operator at this index.
void add_python_operator(Operators& operators, const python::Files& files, size_t index, const python::Json& declared);

}  // namespace warpgauge::harness
