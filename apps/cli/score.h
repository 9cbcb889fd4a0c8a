#pragma once

#include "cli/run.h"

namespace warpgauge::cli {

// For a run of several problems: the shares that each solution gets right, and right and faster than PyTorch.
std::string score_of_solutions(const Run& run);

}  // namespace warpgauge::cli
