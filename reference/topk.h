#pragma once

#include <cmath>
#include <vector>

#include "reference/matrix.h"

namespace warpgauge::reference {

using Indices = Eigen::Matrix<Index, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// NaN ranks highest.
inline bool outranks(double one, double other) { return one > other || (std::isnan(one) && !std::isnan(other)); }

// The columns of each row's k largest values, ascending. Ties go to the lower column.
Indices top_columns(const Matrix& x, Index k);
// In the rest, a column of -1 is an unused slot.
Matrix gather(const Matrix& x, const Indices& columns, double unused = 0);
// Over the used slots. The others are zero.
Matrix softmax_of_slots(const Matrix& x, const Indices& columns);
// The sum of the values that list each column.
Matrix scatter(const Matrix& values, const Indices& columns, Index cols);
// (rows, ceil(cols / 32)) words, with bit c % 32 of word c / 32 set for each listed column c.
Matrix bitmatrix(const Indices& columns, Index cols);

struct Routing {
  std::vector<Index> col_sum, col_sorted, row_sorted;
};

Routing routing(const Indices& columns, Index cols);

}  // namespace warpgauge::reference
