#include "operators/operators.h"
#include "operators/rows_gpu.h"
#include "operators/topk/ranks_gpu.h"

namespace warpgauge::operators {
namespace {

bool applies_softmax(const Call& call) { return call.problem->parameter("apply_softmax", 1) != 0; }

// The operators have one y_indx on each side, where the library has a field for each width.
Call with_library_names(Call call, const std::string& input) {
  const auto named = [](const std::string& stem, const View& view) {
    return view.type == Element::int16 ? stem : stem + "32";
  };
  if (const auto node = call.inputs.extract("y_indx")) call.inputs[named(input, node.mapped())] = node.mapped();
  if (const auto node = call.outputs.extract("y_indx"))
    call.outputs[named("y_indx", node.mapped().front())] = node.mapped();
  return call;
}

TopkForward forward_arguments(const Call& call) {
  return with_tensors(with_library_names(call, "given_indices"), TopkForward{.dtype = dtype_of(call.problem->dtype),
                                                                             .rows = call.problem->size("rows"),
                                                                             .cols = int_size(*call.problem, "cols"),
                                                                             .k = int_size(*call.problem, "k"),
                                                                             .apply_softmax = applies_softmax(call),
                                                                             .x_stride = row_stride(call, "x"),
                                                                             .n_rows = {valid_rows(*call.problem)},
                                                                             .variant = call.variant});
}

TopkBackward backward_arguments(const Call& call) {
  return with_tensors(with_library_names(call, "y_indx"), TopkBackward{.dtype = dtype_of(call.problem->dtype),
                                                                       .rows = call.problem->size("rows"),
                                                                       .cols = int_size(*call.problem, "cols"),
                                                                       .k = int_size(*call.problem, "k"),
                                                                       .apply_softmax = applies_softmax(call),
                                                                       .x_stride = row_stride(call, "x"),
                                                                       .n_rows = {valid_rows(*call.problem)},
                                                                       .variant = call.variant});
}

TopkRouting routing_arguments(const Call& call) {
  return with_tensors(with_library_names(call, "y_indx"),
                      TopkRouting{.count = call.problem->size("entries"), .cols = int_size(*call.problem, "cols")});
}

template <class Arguments, class Function>
Runner row_wise_runner(const Case& problem, Arguments arguments, Function tuned) {
  return runner_with_n_rows(problem, [=](const Call& call, ValidRows n_rows) {
    auto args = arguments(call);
    args.n_rows = n_rows;
    return tuned(args, stream_of(call));
  });
}

template <class Arguments>
void bind_baselines(Operator& op, Arguments arguments, bool cub_is_capturable) {
  Implementation& cub = op.implementation("cub");
  cub.workspace = [=](const Case& problem) { return baselines::cub_workspace(arguments(sizes_only(problem))); };
  cub.prepare = [=](const Case&) {
    return Runner{
        [=](const Call& call) {
          return kernel_of(baselines::with_cub(arguments(call), {stream_of(call), nullptr, workspace_of(call)}));
        },
        cub_is_capturable};
  };
  cub.declines = bind_naive(op, arguments).declines = [](const Case& problem) {
    return Operator::declares(problem.op->axes, "ranks") && problem.has_axis("ranks") ? "only tuned has an all-gather"
                                                                                      : "";
  };
}

}  // namespace

void bind_topk_kernels(Operators& operators) {
  Operator& forward = find_operator(operators, "topk_fwd");
  forward.implementation("tuned").variants = list_variants(topk_forward_variant);
  forward.implementation("tuned").prepare = [](const Case& problem) {
    return problem.has_axis("ranks") ? all_gather_runner(problem, forward_arguments)
                                     : row_wise_runner(problem, forward_arguments, topk_forward);
  };
  bind_baselines(forward, forward_arguments, false);  // The segmented sort reads a count back to the host.

  Operator& backward = find_operator(operators, "topk_bwd");
  backward.implementation("tuned").variants = list_variants(topk_backward_variant);
  backward.implementation("tuned").prepare = [](const Case& problem) {
    return row_wise_runner(problem, backward_arguments, topk_backward);
  };
  bind_baselines(backward, backward_arguments, true);

  Operator& routing = find_operator(operators, "topk_routing");
  routing.implementation("tuned")
      .runs([](const Call& call) {
        return kernel_of(topk_routing(routing_arguments(call), workspace_of(call), stream_of(call)));
      })
      .workspace = [](const Case& problem) { return topk_routing_workspace(routing_arguments(sizes_only(problem))); };
  bind_baselines(routing, routing_arguments, true);
}

}  // namespace warpgauge::operators
