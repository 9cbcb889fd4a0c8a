#include "operators/binding.h"
#include "operators/operators.h"

namespace warpgauge::operators {
namespace {

SseShape shape_of(const Case& problem, const std::string& router) {
  return {dtype_of(problem.dtype),
          problem.find_input(router)->type != problem.dtype,
          problem.size("B") * problem.size("T"),
          problem.size("H"),
          problem.size("K"),
          problem.size("V"),
          int_size(problem, "N"),
          problem.size("G") != problem.size("K")};
}

SseForward forward_arguments(const Call& call) {
  const auto count = [&](const std::string& name) { return static_cast<int>(call.problem->parameters.at(name)); };
  return {shape_of(*call.problem, "e"),
          count("num_writer"),
          count("num_reader"),
          call.in("q"),
          call.in("k"),
          call.in("v"),
          call.in("g"),
          call.in("e"),
          call.out("q_out"),
          call.out("k_out"),
          call.out("v_out"),
          call.out("g_out"),
          call.out("e_out"),
          call.out<int32_t>("mask_w"),
          call.out<int32_t>("mask_r"),
          call.variant};
}

SseBackward backward_arguments(const Call& call) {
  return {shape_of(*call.problem, "e_out"),
          call.in("q"),
          call.in("k"),
          call.in("e_out"),
          call.in<int32_t>("mask_w"),
          call.in<int32_t>("mask_r"),
          call.in("dq_out"),
          call.in("dk_out"),
          call.in("dv_out"),
          call.in("dg_out"),
          call.in("de_out"),
          call.out("dq"),
          call.out("dk"),
          call.out("dv"),
          call.out("dg"),
          call.out("de"),
          call.variant};
}

}  // namespace

void bind_sse_kernels(Operators& operators) {
  bind_all(find_operator(operators, "sse_fwd"), forward_arguments, sse_forward, sse_forward_variant);
  bind_all(find_operator(operators, "sse_bwd"), backward_arguments, sse_backward, sse_backward_variant);
}

}  // namespace warpgauge::operators
