#include "operators/binding.h"
#include "operators/operators.h"

namespace warpgauge::operators {
namespace {

SseShape shape_of(const Case& problem, const std::string& router) {
  return {.dtype = dtype_of(problem.dtype),
          .fp32_router = problem.find_input(router)->type != problem.dtype,
          .tokens = problem.size("B") * problem.size("T"),
          .heads = problem.size("H"),
          .key_dim = problem.size("K"),
          .value_dim = problem.size("V"),
          .partitions = int_size(problem, "N"),
          .g_like_v = problem.size("G") != problem.size("K")};
}

SseForward forward_arguments(const Call& call) {
  const auto count = [&](const std::string& name) { return static_cast<int>(call.problem->parameters.at(name)); };
  return with_tensors(call, SseForward{.shape = shape_of(*call.problem, "e"),
                                       .num_writer = count("num_writer"),
                                       .num_reader = count("num_reader"),
                                       .variant = call.variant});
}

SseBackward backward_arguments(const Call& call) {
  return with_tensors(call, SseBackward{.shape = shape_of(*call.problem, "e_out"), .variant = call.variant});
}

}  // namespace

void bind_sse_kernels(Operators& operators) {
  bind_all(find_operator(operators, "sse_fwd"), forward_arguments, sse_forward, sse_forward_variant);
  bind_all(find_operator(operators, "sse_bwd"), backward_arguments, sse_backward, sse_backward_variant);
}

}  // namespace warpgauge::operators
