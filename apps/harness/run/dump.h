// Saves a failing case as a fixture.
#pragma once

#include "harness/check/examiner.h"
#include "harness/report/result.h"

namespace warpgauge::harness {

// Writes the suspect inputs with the reference's outputs: all of a small case, and the worst part of a large one.
// Returns the file's path.
std::string dump(const std::string& folder, const Subject& subject, const Judge& judge, Examiner& examiner,
                 const Result& result);

}  // namespace warpgauge::harness
