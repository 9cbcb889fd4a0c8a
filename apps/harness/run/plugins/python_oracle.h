// A case whose reference and verdict are Python's.
#pragma once

#include "harness/model/operator.h"
#include "harness/run/plugins/python.h"

namespace warpgauge::harness {

// Opens the case of the declared operator at this index, and sets its oracle. Returns what Python says of the case.
python::Json open_in_python(Case& problem, size_t op);
// What Python knows the case by, or null for one of a built-in operator.
python::Json python_id(const Case& problem);

}  // namespace warpgauge::harness
