// Rows are tokens. A row of an expanded tensor holds its partitions one after another.
#pragma once

#include "reference/matrix.h"

namespace warpgauge::reference {

// 1 for the `count` largest probabilities of each token, ranked as in top-k.
Matrix top_mask(const Matrix& p, Index count);

// Partition n is x * weights[n] where the mask is set, and exactly zero elsewhere.
Matrix expand(const Matrix& x, const Matrix& weights, const Matrix& mask);
// The gradients of `expand` with respect to x and to the weights.
Matrix expand_backward(const Matrix& d_expanded, const Matrix& weights, const Matrix& mask);
Matrix expand_weights_backward(const Matrix& d_expanded, const Matrix& x, const Matrix& mask);

}  // namespace warpgauge::reference
