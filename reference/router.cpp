#include "reference/router.h"

#include <algorithm>
#include <cmath>

#include "reference/softmax.h"

namespace warpgauge::reference {
namespace {

constexpr double kLeastSum = 1e-20;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double sqrt_softplus(double x) { return std::sqrt(std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)))); }

double slope(Score score, double x) {
  if (score == Score::sigmoid) return sigmoid(x) * sigmoid(-x);
  return sqrt_softplus(x) == 0 ? 0 : sigmoid(x) / (2 * sqrt_softplus(x));
}

}  // namespace

Matrix scores(const Matrix& x, Score score) {
  if (score == Score::softmax) return softmax(x);
  return x.unaryExpr(score == Score::sigmoid ? &sigmoid : &sqrt_softplus);
}

Matrix group_keys(const Matrix& keys, Index groups, Index best) {
  const Index size = keys.cols() / groups;
  const Matrix by_group = keys.reshaped<Eigen::RowMajor>(keys.rows() * groups, size);
  const Eigen::VectorXd sums = gather(by_group, top_columns(by_group, std::min(best, size))).rowwise().sum();
  return sums.reshaped<Eigen::RowMajor>(keys.rows(), groups);
}

Indices chosen_experts(const Matrix& keys, const Matrix& keys_of_groups, const Gate& gate) {
  const Index size = keys.cols() / gate.groups;
  const Indices kept = top_columns(keys_of_groups, gate.groups_kept);
  const Indices staying = Indices::NullaryExpr(keys.rows(), gate.groups_kept * size, [&](Index row, Index at) {
    return kept(row, at / size) * size + at % size;
  });
  Indices ids = top_columns(gather(keys, staying), gate.k);
  for (Index row = 0; row < ids.rows(); ++row) {
    for (Index& id : ids.row(row)) id = staying(row, id);
    std::stable_sort(&ids(row, 0), &ids(row, 0) + gate.k,
                     [&](Index one, Index other) { return outranks(keys(row, one), keys(row, other)); });
  }
  return ids;
}

Matrix gate_weights(const Matrix& scores, const Indices& ids, const Gate& gate) {
  Matrix weights = gather(scores, ids);
  if (gate.renormalize) weights.array().colwise() /= (weights.rowwise().sum().array() + kLeastSum).eval();
  return gate.scale * weights;
}

GateGradient gate_backward(const Matrix& x, const Indices& ids, const Matrix& dweights, const Gate& gate) {
  const bool is_softmax = gate.score == Score::softmax;
  const Matrix all = scores(x, gate.score);
  const Matrix chosen = gather(all, ids);
  const Matrix slopes =
      is_softmax ? chosen : gather(x.unaryExpr([&](double one) { return slope(gate.score, one); }), ids);
  const Matrix upstream = (ids.array() >= 0).select(gate.scale * dweights, 0);
  const Eigen::VectorXd dot = upstream.cwiseProduct(chosen).rowwise().sum();
  const Matrix direct = slopes.cwiseProduct(upstream);
  if (!gate.renormalize)
    return {scatter(direct, ids, x.cols()),
            is_softmax ? Matrix(dot.asDiagonal() * all) : Matrix::Zero(x.rows(), x.cols())};
  const Eigen::VectorXd inverse = (chosen.rowwise().sum().array() + kLeastSum).inverse();
  const Eigen::VectorXd mean = dot.cwiseProduct(inverse);
  Matrix through_sum = scatter(mean.cwiseProduct(inverse).asDiagonal() * slopes, ids, x.cols());
  // Dividing by the chosen scores cancels softmax's own sum, but for the share of the divisor that is kLeastSum.
  if (is_softmax) through_sum += (kLeastSum * mean.cwiseProduct(inverse)).asDiagonal() * all;
  return {scatter(inverse.asDiagonal() * direct, ids, x.cols()), through_sum};
}

Index block_count(Index entries, Index cols, Index block) { return (entries + cols * (block - 1) + block - 1) / block; }

Blocks blocks(const Routing& routing, Index block) {
  const Index entries = std::ssize(routing.col_sorted);
  Blocks layout;
  auto next = routing.col_sorted.begin();
  for (Index col = 0; col < std::ssize(routing.col_sum); next += routing.col_sum[col++]) {
    layout.block_experts.insert(layout.block_experts.end(), (routing.col_sum[col] + block - 1) / block, col);
    layout.sorted_ids.insert(layout.sorted_ids.end(), next, next + routing.col_sum[col]);
    layout.sorted_ids.resize(layout.block_experts.size() * block, entries);
  }
  layout.n_padded = std::ssize(layout.sorted_ids);
  layout.block_experts.resize(block_count(entries, std::ssize(routing.col_sum), block), -1);
  layout.sorted_ids.resize(layout.block_experts.size() * block, entries);
  return layout;
}

}  // namespace warpgauge::reference
