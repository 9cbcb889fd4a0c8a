// Runs the single-head reference over a whole case.
#pragma once

#include "operators/support.h"

namespace warpgauge::operators {

inline bool is_gated(const Case& problem) { return Operator::declares(problem.op->inputs, "kk"); }
inline bool is_backward(const Case& problem) { return Operator::declares(problem.op->inputs, "do"); }
inline bool has_pool(const Case& problem) { return problem.given.contains("slots"); }
// Which state a sequence uses, or -1 if it is skipped.
inline int64_t entry_of(const Case& problem, int64_t sequence) {
  return has_pool(problem) ? static_cast<int64_t>(problem.given.at("slots")[sequence]) : sequence;
}

// Where each sequence starts among all tokens, and where the last one ends.
std::vector<int64_t> sequence_bounds(const Case& problem);
double rwkv7_scale(const Case& problem);
Expectations rwkv7_reference(const Part& problem, const Tensors& observed);

}  // namespace warpgauge::operators
