// Results and verdicts as JSON arrays, with numbers as numbers and null for what was not measured.
#pragma once

#include "harness/report/gate.h"

namespace warpgauge::harness {

std::string format_json(const Report& report);
std::string format_json(const Comparison& comparison);

// A result as bytes and back without loss, for passing it between processes.
std::string encode_result(const Result& result);
Result decode_result(const std::string& bytes);

}  // namespace warpgauge::harness
