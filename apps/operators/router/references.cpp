#include "operators/router/references.h"

#include <algorithm>

#include "operators/router/close_calls.h"
#include "operators/rows.h"

namespace warpgauge::operators {

reference::Gate gate_of(const Case& problem) {
  reference::Gate gate{.k = problem.size("k"),
                       .score = static_cast<reference::Score>(problem.parameter("score", 0)),
                       .renormalize = problem.parameter("renormalize", 1) != 0,
                       .scale = problem.parameter("scale", 1)};
  if (Operator::declares(problem.op->parameters, "groups")) {
    gate.groups = static_cast<Index>(problem.parameter("groups", 1));
    gate.groups_kept = static_cast<Index>(problem.parameter("groups_kept", static_cast<double>(gate.groups)));
  }
  return gate;
}

Expectations router_forward_reference(const Part& problem, const Tensors& observed) {
  const reference::Gate gate = gate_of(problem);
  const Matrix x = valid_part(problem, "x");
  const Matrix scores = reference::scores(x, gate.score);
  const bool biased = problem.find_input("bias") != nullptr;
  const Eigen::RowVectorXd bias =
      biased ? to_matrix(problem.values.at("bias")).row(0).eval() : Eigen::RowVectorXd::Zero(x.cols());
  const Matrix keys = scores.rowwise() + bias;
  const Matrix group_keys =
      gate.groups > 1 ? reference::group_keys(keys, gate.groups, biased ? 2 : 1) : keys.leftCols(1).eval();
  Indices ids = reference::chosen_experts(keys, group_keys, gate);

  std::map<Index, std::string> objections;
  if (observed.contains("ids")) {
    const Indices chosen = to_matrix(observed.at("ids")).cast<Index>();
    for (Index row = 0; row < x.rows(); ++row) {
      if (chosen.row(row) == ids.row(row)) continue;
      const Contest contest{x.row(row), bias, scores.row(row), biased, gate, problem.allow};
      const std::string objection = objection_to(contest, {chosen.row(row).begin(), chosen.row(row).end()});
      if (objection.empty())
        ids.row(row) = chosen.row(row);
      else
        objections[row] = objection;
    }
  }
  const auto explain = [objections, k = gate.k](int64_t at) {
    return objections.contains(at / k) ? objections.at(at / k) : "";
  };
  return {{"weights",
           {.want = with_padding(problem, reference::gate_weights(scores, ids, gate)),
            .precision = Element::fp32,
            .explain = explain}},
          {"ids", {.want = with_padding(problem, ids.cast<double>(), -1), .explain = explain}}};
}

Expectations router_backward_reference(const Part& problem, const Tensors& /*observed*/) {
  const Matrix x = valid_part(problem, "x");
  const Indices ids = valid_part(problem, "ids").cast<Index>();
  const Matrix dweights = valid_part(problem, "dweights");
  const reference::GateGradient terms = reference::gate_backward(x, ids, dweights, gate_of(problem));
  // What fp32 loses of the terms, which is all that remains where one expert has nearly the whole weight.
  const reference::GateGradient sizes = reference::gate_backward(x, ids, dweights.cwiseAbs(), gate_of(problem));
  Matrix slack = 0x1p-18 * sizes.through_sum.cwiseAbs();
  // The promise is that the divisor's 1e-20 is nothing, even in a row whose other terms cancel.
  if (problem.parameter("unbiased", 0) != 0) slack.colwise() += 0x1p-40 * dweights.cwiseAbs().rowwise().sum();
  return {{"dx",
           {.want = with_padding(problem, terms.direct - terms.through_sum),
            .slice_axes = {0},
            .scale_is_rms = true,
            .slack = with_padding(problem, slack).values}}};
}

Expectations router_blocks_reference(const Part& problem, const Tensors& observed) {
  const reference::Routing routing =
      reference::routing(to_matrix(problem.values.at("ids")).cast<Index>(), problem.size("cols"));
  const auto block = static_cast<Index>(problem.parameters.at("block"));
  reference::Blocks layout = reference::blocks(routing, block);
  Index start = 0;
  for (Index col = 0; col < problem.size("cols") && observed.contains("sorted_ids"); ++col) {
    const auto theirs = observed.at("sorted_ids").values.begin() + start;
    std::vector<Index> run(theirs, theirs + routing.col_sum[col]);
    std::ranges::sort(run);
    if (std::equal(run.begin(), run.end(), layout.sorted_ids.begin() + start))
      std::copy_n(theirs, run.size(), layout.sorted_ids.begin() + start);
    start += (routing.col_sum[col] + block - 1) / block * block;
  }
  return {{"sorted_ids", {.want = table_of(layout.sorted_ids)}},
          {"block_experts", {.want = table_of(layout.block_experts)}},
          {"n_padded", {.want = table_of({layout.n_padded})}}};
}

}  // namespace warpgauge::operators
