#include <utility>

#include "operators/binding.h"
#include "operators/operators.h"
#include "operators/rwkv7/heads.h"

namespace warpgauge::operators {
namespace {

// A baseline that launches for every token would make a graph of tens of thousands of nodes.
constexpr int64_t kLongestCapturedBaseline = 16;

// Size queries only ask whether there are bounds.
constexpr int64_t kAnyBounds = 0;

Rwkv7Inputs inputs_of(const Call& call, Rwkv7Algorithm algorithm = Rwkv7Algorithm::automatic) {
  const Case& problem = *call.problem;
  return with_tensors(call, Rwkv7Inputs{.dtype = dtype_of(problem.dtype),
                                        .fp32_w = problem.find_input("w")->type != problem.dtype,
                                        .sequences = problem.size("sequences"),
                                        .tokens = problem.size("B") * problem.size("T"),
                                        .heads = int_size(problem, "H"),
                                        .key_dim = int_size(problem, "K"),
                                        .value_dim = int_size(problem, "V"),
                                        .cu_seqlens = problem.given.contains("cu_seqlens") ? &kAnyBounds : nullptr,
                                        .scale = static_cast<float>(rwkv7_scale(problem)),
                                        .reverse = problem.parameter("reverse", 0) != 0,
                                        .algorithm = algorithm});
}

Rwkv7Forward forward_arguments(const Call& call) {
  const Case& problem = *call.problem;
  Rwkv7Forward args = with_tensors(call, Rwkv7Forward{.in = inputs_of(call), .variant = call.variant});
  if (has_pool(problem)) {
    args.pool = {.states = std::exchange(args.final_state, nullptr),
                 .dtype = dtype_of(problem.find_input("initial_state")->type),
                 .entries = problem.size("states"),
                 .slots = args.pool.slots};
    args.in.initial_state = nullptr;
  }
  return args;
}

Rwkv7Backward backward_arguments(const Call& call) { return with_tensors(call, Rwkv7Backward{.in = inputs_of(call)}); }

std::string run_forward(const Call& call, Rwkv7Algorithm algorithm) {
  const int64_t pieces = call.problem->axis("pieces", 1);
  const int64_t tokens = inputs_of(call).tokens;
  std::string kernel;
  for (int64_t piece = 0; piece < pieces; ++piece) {
    const int64_t first = tokens * piece / pieces;
    Call part = call;
    const auto skip = [&](View& view) { view.data += first * view.strides[1] * size_of(view.type); };
    for (auto& [name, view] : part.inputs) {
      if (name != "initial_state" && first > 0) skip(view);
    }
    skip(part.outputs.at("o").front());
    Rwkv7Forward args = forward_arguments(part);
    args.in.algorithm = algorithm;
    if (pieces == 1) args.workspace = workspace_of(call);
    args.in.tokens = tokens * (piece + 1) / pieces - first;
    if (piece > 0) args.in.initial_state = args.final_state;
    kernel = kernel_of(rwkv7_forward(args, stream_of(call)));
  }
  return kernel;
}

Runner backward_runner(const Case& problem, Rwkv7Algorithm algorithm) {
  const bool saved = problem.axis("saved_checkpoints") != 0;
  const size_t checkpoint_bytes = saved ? rwkv7_checkpoint_bytes(inputs_of(sizes_only(problem), algorithm)) : 0;
  Runner runner{[=](const Call& call) {
    Rwkv7Backward args = backward_arguments(call);
    args.in.algorithm = algorithm;
    if (saved) args.checkpoints = {call.workspace, checkpoint_bytes};
    const Workspace rest{static_cast<char*>(call.workspace) + checkpoint_bytes,
                         call.workspace_bytes - checkpoint_bytes};
    return kernel_of(rwkv7_backward(args, rest, stream_of(call)));
  }};
  if (saved) {
    runner.stage_inputs = [=](const Call& call) {
      // dv has the shape of o, and the backward call overwrites it.
      kernel_of(rwkv7_forward(
          {.in = inputs_of(call, algorithm), .o = call.out("dv"), .checkpoints = {call.workspace, checkpoint_bytes}},
          stream_of(call)));
    };
  }
  return runner;
}

template <class Arguments>
void bind_baselines(Operator& op, Arguments arguments) {
  const auto longest_sequence = [](const Case& problem) {
    const std::vector<int64_t> bounds = sequence_bounds(problem);
    int64_t longest = 0;
    for (size_t at = 1; at < bounds.size(); ++at) longest = std::max(longest, bounds[at] - bounds[at - 1]);
    return longest;
  };
  bind_naive(op, arguments).workspace = [=](const Case& problem) {
    return baselines::naive_workspace(arguments(sizes_only(problem)));
  };
  Implementation& cublas = op.implementation("cublas");
  cublas.declines = op.implementation("naive").declines = [](const Case& problem) {
    const bool is_padded = sequence_bounds(problem).back() < problem.size("B") * problem.size("T");
    return has_pool(problem) || is_padded ? "the baselines take neither a pool nor padding" : "";
  };
  cublas.workspace = [=](const Case& problem) {
    return baselines::cublas_workspace(arguments(sizes_only(problem)), {.longest_sequence = longest_sequence(problem)});
  };
  cublas.prepare = [=](const Case& problem) {
    const int64_t longest = longest_sequence(problem);
    return Runner{[=](const Call& call) {
                    return kernel_of(baselines::with_cublas(
                        arguments(call), {stream_of(call), cublas_handle(), workspace_of(call), longest}));
                  },
                  longest <= kLongestCapturedBaseline};
  };
}

}  // namespace

void bind_rwkv7_kernels(Operators& operators) {
  const std::map<std::string, Rwkv7Algorithm> algorithms{{"tuned", Rwkv7Algorithm::automatic},
                                                         {"recurrent", Rwkv7Algorithm::recurrent},
                                                         {"chunked", Rwkv7Algorithm::chunked}};
  for (const std::string form : {"rwkv7_", "rwkv7_dplr_"}) {
    Operator& forward = find_operator(operators, form + "fwd");
    Operator& backward = find_operator(operators, form + "bwd");
    for (const auto& entry : algorithms) {
      const Rwkv7Algorithm algorithm = entry.second;
      forward.implementation(entry.first)
          .runs([=](const Call& call) { return run_forward(call, algorithm); })
          .workspace = [=](const Case& problem) {
        return problem.axis("no_workspace") != 0 ? 0
                                                 : rwkv7_forward_workspace(inputs_of(sizes_only(problem), algorithm));
      };
      backward.implementation(entry.first).prepare = [=](const Case& problem) {
        return backward_runner(problem, algorithm);
      };
      backward.implementation(entry.first).workspace = [=](const Case& problem) {
        const Rwkv7Inputs in = inputs_of(sizes_only(problem), algorithm);
        char any_checkpoints = 0;
        if (problem.axis("saved_checkpoints") == 0) return rwkv7_backward_workspace({in});
        return rwkv7_checkpoint_bytes(in) + rwkv7_backward_workspace({.in = in, .checkpoints = {&any_checkpoints}});
      };
    }
    forward.implementation("recurrent").variants = list_variants(rwkv7_variant);
    bind_baselines(forward, forward_arguments);
    bind_baselines(backward, backward_arguments);
  }
}

}  // namespace warpgauge::operators
