#pragma once

#include "reference/matrix.h"

namespace warpgauge::reference {

Matrix softmax(const Matrix& x);
Matrix softmax_backward(const Matrix& y, const Matrix& dy);

}  // namespace warpgauge::reference
