#pragma once

#include "reference/topk.h"

namespace warpgauge::reference {

enum class Score { softmax, sigmoid, sqrt_softplus };

struct Gate {
  Index k = 1;
  Score score = Score::softmax;
  Index groups = 1;
  Index groups_kept = 1;
  bool renormalize = true;
  double scale = 1;
};

Matrix scores(const Matrix& x, Score score);
// The sum of each group's `best` largest keys.
Matrix group_keys(const Matrix& keys, Index groups, Index best);
// The k largest keys of the groups that stay, best first.
Indices chosen_experts(const Matrix& keys, const Matrix& keys_of_groups, const Gate& gate);
Matrix gate_weights(const Matrix& scores, const Indices& ids, const Gate& gate);

// dx is the difference of these two, and inherits their rounding where they cancel.
struct GateGradient {
  Matrix direct, through_sum;
};

// A renormalised softmax is taken over the chosen logits alone, which leaves out the 1e-20.
GateGradient gate_backward(const Matrix& x, const Indices& ids, const Matrix& dweights, const Gate& gate);

struct Blocks {
  std::vector<Index> sorted_ids, block_experts;
  Index n_padded = 0;
};

Index block_count(Index entries, Index cols, Index block);
Blocks blocks(const Routing& routing, Index block);

}  // namespace warpgauge::reference
