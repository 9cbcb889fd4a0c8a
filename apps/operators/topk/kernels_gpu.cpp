#include "operators/operators.h"
#include "operators/topk/ranks_gpu.h"
#include "operators/topk/references.h"

namespace warpgauge::operators {
namespace {

bool applies_softmax(const Call& call) { return call.problem->parameter("apply_softmax", 1) != 0; }

TopkForward forward_arguments(const Call& call) {
  return {dtype_of(call.problem->dtype),
          call.problem->size("rows"),
          int_size(*call.problem, "cols"),
          int_size(*call.problem, "k"),
          applies_softmax(call),
          call.in("x"),
          {call.out("y_vals"), call.out<int16_t>("y_indx"), call.out<uint32_t>("bitmatrix")},
          row_stride(call, "x"),
          call.in<int16_t>("y_indx"),
          {valid_rows(*call.problem)},
          call.variant};
}

TopkBackward backward_arguments(const Call& call) {
  return {dtype_of(call.problem->dtype), call.problem->size("rows"),  int_size(*call.problem, "cols"),
          int_size(*call.problem, "k"),  applies_softmax(call),       call.in("x"),
          call.in<int16_t>("y_indx"),    call.in("dy_vals"),          call.out("dx"),
          row_stride(call, "x"),         {valid_rows(*call.problem)}, call.variant};
}

TopkRouting routing_arguments(const Call& call) {
  return {call.problem->size("entries"), int_size(*call.problem, "cols"),      call.in<int16_t>("y_indx"),
          call.out<int32_t>("col_sum"),  call.out<int32_t>("col_sorted_indx"), call.out<int32_t>("row_sorted_indx")};
}

template <class Arguments, class Function>
Runner row_wise_runner(const Case& problem, Arguments arguments, Function tuned) {
  std::shared_ptr<char> n_rows;
  if (problem.axis("n_rows_on_device") != 0) {
    const auto count = static_cast<int32_t>(valid_rows(problem));
    n_rows = make_device_memory(sizeof count);
    check(cudaMemcpy(n_rows.get(), &count, sizeof count, cudaMemcpyHostToDevice));
    check(cudaDeviceSynchronize());
  }
  return {[=](const Call& call) {
    auto args = arguments(call);
    if (n_rows) args.n_rows = {.on_device = reinterpret_cast<const int32_t*>(n_rows.get())};
    return kernel_of(tuned(args, stream_of(call)));
  }};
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
