#include "operators/operators.h"
#include "operators/router/references.h"
#include "operators/rows_gpu.h"

namespace warpgauge::operators {
namespace {

RouterGate gate_arguments(const Call& call) {
  const Case& problem = *call.problem;
  const reference::Gate gate = gate_of(problem);
  return {.dtype = dtype_of(problem.dtype),
          .rows = problem.size("rows"),
          .cols = int_size(problem, "cols"),
          .k = int_size(problem, "k"),
          .score = static_cast<RouterScore>(gate.score),
          .renormalize = gate.renormalize,
          .scale = static_cast<float>(gate.scale),
          .x_stride = row_stride(call, "x"),
          .n_rows = {valid_rows(problem)}};
}

RouterForward forward_arguments(const Call& call) {
  const reference::Gate gate = gate_of(*call.problem);
  return with_tensors(call, RouterForward{.gate = gate_arguments(call),
                                          .groups = static_cast<int>(gate.groups),
                                          .groups_kept = static_cast<int>(gate.groups_kept),
                                          .variant = call.variant});
}

RouterBackward backward_arguments(const Call& call) {
  return with_tensors(call, RouterBackward{.gate = gate_arguments(call),
                                           .variant = call.variant,
                                           .unbiased = call.problem->parameter("unbiased", 0) != 0});
}

RouterBlocks blocks_arguments(const Call& call) {
  return with_tensors(call, RouterBlocks{.count = call.problem->size("entries"),
                                         .cols = int_size(*call.problem, "cols"),
                                         .block = static_cast<int>(call.problem->parameters.at("block"))});
}

template <class Arguments, class Function>
void bind_gate(Operator& op, Arguments arguments, Function tuned, const char* (*variant)(int)) {
  op.implementation("tuned").variants = list_variants(variant);
  op.implementation("tuned").prepare = [=](const Case& problem) {
    return runner_with_n_rows(problem, [=](const Call& call, ValidRows n_rows) {
      auto args = arguments(call);
      args.gate.n_rows = n_rows;
      return tuned(args, stream_of(call));
    });
  };
  bind_naive(op, arguments);
}

}  // namespace

void bind_router_kernels(Operators& operators) {
  bind_gate(find_operator(operators, "router_fwd"), forward_arguments, router_forward, router_forward_variant);
  bind_gate(find_operator(operators, "router_bwd"), backward_arguments, router_backward, router_backward_variant);

  Operator& blocks = find_operator(operators, "router_blocks");
  blocks.implementation("tuned")
      .runs([](const Call& call) {
        return kernel_of(router_blocks(blocks_arguments(call), workspace_of(call), stream_of(call)));
      })
      .workspace = [](const Case& problem) { return router_blocks_workspace(blocks_arguments(sizes_only(problem))); };
  bind_naive(blocks, blocks_arguments).workspace = [](const Case& problem) {
    return baselines::naive_workspace(blocks_arguments(sizes_only(problem)));
  };
}

}  // namespace warpgauge::operators
