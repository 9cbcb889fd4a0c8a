#include "reference/softmax.h"

#include <cmath>

namespace warpgauge::reference {

Matrix softmax(const Matrix& x) {
  if (x.size() == 0) return x;
  const Eigen::VectorXd maxima = x.rowwise().maxCoeff();
  // Eigen's own exp clamps its argument, which would turn -inf into a tiny positive number.
  const Matrix weights = (x.colwise() - maxima).unaryExpr([](double value) { return std::exp(value); });
  const Eigen::ArrayXd sums = weights.rowwise().sum();
  return weights.array().colwise() / sums;
}

Matrix softmax_backward(const Matrix& y, const Matrix& dy) {
  const Eigen::VectorXd dots = y.cwiseProduct(dy).rowwise().sum();
  return y.cwiseProduct(dy.colwise() - dots);
}

}  // namespace warpgauge::reference
