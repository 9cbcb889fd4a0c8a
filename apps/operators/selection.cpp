#include "operators/selection.h"

#include <algorithm>
#include <set>

namespace warpgauge::operators {

Indices admitted_selection(const Matrix& x, const Indices& best, const Indices& observed, const Allowances& allow) {
  Indices admitted = best;
  for (Index row = 0; row < best.rows() && best.cols() > 0; ++row) {
    double lowest = x(row, best(row, 0));
    for (const Index col : best.row(row)) lowest = outranks(lowest, x(row, col)) ? x(row, col) : lowest;
    const auto is_tied = [&](Index col) {
      return allow.ties && col >= 0 && col < x.cols() && !outranks(x(row, col), lowest) &&
             !outranks(lowest, x(row, col));
    };
    std::set<Index> required, taken;
    for (const Index col : best.row(row)) {
      if (!is_tied(col)) required.insert(col);
    }
    Index open_ties = best.cols() - std::ssize(required);
    std::vector<Index> wrong_places;
    for (Index place = 0; place < best.cols(); ++place) {
      const Index col = admitted(row, place) = observed(row, place);
      const bool takes_a_tie = open_ties > 0 && is_tied(col) && taken.insert(col).second;
      open_ties -= takes_a_tie ? 1 : 0;
      if (!takes_a_tie && required.erase(col) == 0) wrong_places.push_back(place);
    }
    std::vector<Index> missing(required.begin(), required.end());
    for (const Index col : best.row(row)) {
      if (is_tied(col) && !taken.contains(col)) missing.push_back(col);
    }
    for (size_t at = 0; at < wrong_places.size(); ++at) admitted(row, wrong_places[at]) = missing[at];
    if (!allow.order) std::sort(&admitted(row, 0), &admitted(row, 0) + best.cols());
  }
  return admitted;
}

Indices marked_columns(const Matrix& marks, Index count) {
  Indices columns = Indices::Constant(marks.rows(), count, -1);
  for (Index row = 0; row < marks.rows(); ++row) {
    for (Index col = 0, place = 0; col < marks.cols() && place < count; ++col) {
      if (marks(row, col) != 0) columns(row, place++) = col;
    }
  }
  return columns;
}

std::string explain_miss(const Matrix& x, const Indices& expected, const Indices& observed, Index row) {
  if (row >= expected.rows()) return "";
  for (const Index col : expected.row(row)) {
    if (col >= 0 && (observed.row(row).array() != col).all())
      return fmt::format("it misses column {}, which holds {:.7g}, and no allowance excuses that", col, x(row, col));
  }
  return "";
}

}  // namespace warpgauge::operators
