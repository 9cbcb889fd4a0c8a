#include "reference/sse.h"

#include "reference/topk.h"

namespace warpgauge::reference {
namespace {

template <class Visit>
void for_each_selected(const Matrix& mask, Visit visit) {
  for (Index token = 0; token < mask.rows(); ++token) {
    for (Index n = 0; n < mask.cols(); ++n) {
      if (mask(token, n) != 0) visit(token, n);
    }
  }
}

}  // namespace

Matrix top_mask(const Matrix& p, Index count) {
  const Indices top = top_columns(p, std::min(count, p.cols()));
  return scatter(Matrix::Ones(top.rows(), top.cols()), top, p.cols());
}

Matrix expand(const Matrix& x, const Matrix& weights, const Matrix& mask) {
  const Index width = x.cols();
  Matrix expanded = Matrix::Zero(x.rows(), mask.cols() * width);
  for_each_selected(mask, [&](Index token, Index n) {
    expanded.row(token).segment(n * width, width) = weights(token, n) * x.row(token);
  });
  return expanded;
}

Matrix expand_backward(const Matrix& d_expanded, const Matrix& weights, const Matrix& mask) {
  const Index width = d_expanded.cols() / mask.cols();
  Matrix dx = Matrix::Zero(mask.rows(), width);
  for_each_selected(mask, [&](Index token, Index n) {
    dx.row(token) += weights(token, n) * d_expanded.row(token).segment(n * width, width);
  });
  return dx;
}

Matrix expand_weights_backward(const Matrix& d_expanded, const Matrix& x, const Matrix& mask) {
  const Index width = x.cols();
  Matrix d_weights = Matrix::Zero(mask.rows(), mask.cols());
  for_each_selected(mask, [&](Index token, Index n) {
    d_weights(token, n) = d_expanded.row(token).segment(n * width, width).dot(x.row(token));
  });
  return d_weights;
}

}  // namespace warpgauge::reference
