#include "operators/support.h"

#include <algorithm>

#include "reference/softmax.h"

namespace warpgauge::operators {

Matrix to_matrix(const Tensor& tensor, int row_axes) {
  const auto split = row_axes < 0 ? tensor.shape.end() - 1 : tensor.shape.begin() + row_axes;
  return Eigen::Map<const Matrix>(tensor.values.data(), count_of({tensor.shape.begin(), split}),
                                  count_of({split, tensor.shape.end()}));
}

Tensor to_tensor(const Matrix& matrix, Shape shape) {
  return {std::move(shape), {matrix.data(), matrix.data() + matrix.size()}};
}

Shape output_shape(const Case& problem, const std::string& name) {
  return std::ranges::find(problem.outputs, name, &TensorSpec::name)->shape;
}

Expectation softmax_gradient(const Matrix& y, const Matrix& dy) {
  const Eigen::VectorXd norms = y.cwiseProduct(dy).rowwise().norm();
  const Eigen::VectorXd term_sums = y.cwiseAbs().cwiseProduct(dy.cwiseAbs()).rowwise().sum();
  const Matrix scale = norms.asDiagonal() * y.cwiseAbs();
  const Matrix slack = 0x1p-18 * y.cwiseAbs().cwiseProduct(dy.cwiseAbs().colwise() + term_sums);
  return {.want = to_tensor(reference::softmax_backward(y, dy), {y.rows(), y.cols()}),
          .scale = to_tensor(scale, {}).values,
          .slack = to_tensor(slack, {}).values};
}

void require_range(const std::string& name, double value, int64_t low, int64_t high) {
  if (value < static_cast<double>(low) || value > static_cast<double>(high))
    refuse("{} is {}, but must be from {} to {}", name, value, low, high);
}

}  // namespace warpgauge::operators
