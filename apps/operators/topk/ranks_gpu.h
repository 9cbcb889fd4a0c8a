#pragma once

#include "operators/binding.h"

namespace warpgauge::operators {

TopkOutputs topk_outputs(const Call& call, int rank);

// Runs an all-gather case: over NCCL if every rank can have a GPU, and else as streams of one GPU joined by events.
// `arguments` describes all ranks' rows as one problem.
Runner all_gather_runner(const Case& problem, const std::function<TopkForward(const Call&)>& arguments);

}  // namespace warpgauge::operators
