#pragma once

#include <Eigen/Core>

namespace warpgauge::reference {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Index = Eigen::Index;

}  // namespace warpgauge::reference
