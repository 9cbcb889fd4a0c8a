#include "reference/topk.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "reference/softmax.h"

namespace warpgauge::reference {

Indices top_columns(const Matrix& x, Index k) {
  Indices columns(x.rows(), k);
  std::vector<Index> order(x.cols());
  for (Index row = 0; row < x.rows(); ++row) {
    std::iota(order.begin(), order.end(), 0);
    std::ranges::nth_element(order, order.begin() + k, [&](Index one, Index other) {
      return one < other ? !outranks(x(row, other), x(row, one)) : outranks(x(row, one), x(row, other));
    });
    std::sort(order.begin(), order.begin() + k);
    for (Index place = 0; place < k; ++place) columns(row, place) = order[place];
  }
  return columns;
}

Matrix gather(const Matrix& x, const Indices& columns, double unused) {
  return Matrix::NullaryExpr(columns.rows(), columns.cols(), [&](Index row, Index place) {
    return columns(row, place) < 0 ? unused : x(row, columns(row, place));
  });
}

Matrix softmax_of_slots(const Matrix& x, const Indices& columns) {
  return (columns.array() >= 0).select(softmax(gather(x, columns, -HUGE_VAL)), 0);
}

Matrix scatter(const Matrix& values, const Indices& columns, Index cols) {
  Matrix dense = Matrix::Zero(columns.rows(), cols);
  for (Index row = 0; row < columns.rows(); ++row) {
    for (Index place = 0; place < columns.cols(); ++place) {
      if (columns(row, place) >= 0) dense(row, columns(row, place)) += values(row, place);
    }
  }
  return dense;
}

Matrix bitmatrix(const Indices& columns, Index cols) {
  Indices words = Indices::Zero(columns.rows(), (cols + 31) / 32);
  for (Index row = 0; row < columns.rows(); ++row) {
    for (const Index col : columns.row(row)) {
      if (col >= 0) words(row, col / 32) |= Index{1} << col % 32;
    }
  }
  return words.cast<double>();
}

Routing routing(const Indices& columns, Index cols) {
  Routing tables{std::vector<Index>(cols), {}, std::vector<Index>(columns.size(), -1)};
  const Index* flat = columns.data();
  for (Index position = 0; position < columns.size(); ++position) {
    if (flat[position] < 0) continue;
    ++tables.col_sum[flat[position]];
    tables.col_sorted.push_back(position);
  }
  std::ranges::stable_sort(tables.col_sorted, {}, [&](Index position) { return flat[position]; });
  for (Index place = 0; place < std::ssize(tables.col_sorted); ++place)
    tables.row_sorted[tables.col_sorted[place]] = place;
  tables.col_sorted.resize(columns.size(), -1);
  return tables;
}

}  // namespace warpgauge::reference
