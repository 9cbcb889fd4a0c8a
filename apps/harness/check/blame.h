// Says which party is the odd one out, and what would mend the failure.
#pragma once

#include "harness/check/judge.h"

namespace warpgauge::harness {

// Empty if all agree.
std::string blame(const Verdicts& verdicts, const Case& problem, Draw draw, bool is_reference);
// Tries the likely causes on the same evidence. Empty, or sentences that each start with "; ".
std::string remedies(Judge& judge, const Case& problem, const Evidence& evidence, const Verdicts& verdicts,
                     Sampling sampling);

}  // namespace warpgauge::harness
