// What the families' descriptions share.
#pragma once

#include "harness/base/errors.h"
#include "harness/model/operator.h"
#include "reference/matrix.h"

namespace warpgauge::operators {

using namespace harness;  // NOLINT(google-build-using-namespace): these files are written in the harness's vocabulary.
using reference::Matrix;
using Names = std::vector<std::string>;

inline constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// The first `row_axes` axes become rows and the rest columns. By default only the last axis is columns.
Matrix to_matrix(const Tensor& tensor, int row_axes = -1);
Tensor to_tensor(const Matrix& matrix, Shape shape);
Shape output_shape(const Case& problem, const std::string& name);

// The rule for a gradient through a softmax.
Expectation softmax_gradient(const Matrix& y, const Matrix& dy);

void require_range(const std::string& name, double value, int64_t low, int64_t high);

}  // namespace warpgauge::operators
