#pragma once

#include <vector>

#include "reference/matrix.h"

namespace warpgauge::reference {

using Indices = Eigen::Matrix<Index, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// The columns of each row's k largest values, ascending. NaN ranks highest, and ties go to the lower column.
Indices top_columns(const Matrix& x, Index k);
Matrix gather(const Matrix& x, const Indices& columns);
// Zero where no column is listed.
Matrix scatter(const Matrix& values, const Indices& columns, Index cols);
// (rows, ceil(cols / 32)) words, with bit c % 32 of word c / 32 set for each listed column c.
Matrix bitmatrix(const Indices& columns, Index cols);

struct Routing {
  std::vector<Index> col_sum, col_sorted, row_sorted;
};

// Entries of -1 are unused.
Routing routing(const Indices& columns, Index cols);

}  // namespace warpgauge::reference
