#include "operators/topk/references.h"

#include <algorithm>
#include <numeric>

#include "operators/rows.h"

namespace warpgauge::operators {
namespace {

// The columns that the outputs show, if any do.
std::optional<Indices> observed_columns(const Part& problem, const Tensors& observed) {
  const Index rows = valid_rows(problem);
  if (observed.contains("y_indx")) return to_matrix(observed.at("y_indx")).topRows(rows).cast<Index>();
  if (!observed.contains("bitmatrix")) return std::nullopt;
  const Matrix words = to_matrix(observed.at("bitmatrix"));
  const Matrix marks = Matrix::NullaryExpr(rows, problem.size("cols"), [&](Index row, Index col) {
    return static_cast<double>(static_cast<uint64_t>(words(row, col / 32)) >> (col % 32) & 1);
  });
  return marked_columns(marks, problem.size("k"));
}

// Without indices, only the ranks of the values show their order.
Indices in_order_of(const Matrix& values, const Matrix& x, Indices columns) {
  for (Index row = 0; row < columns.rows(); ++row) {
    std::vector<Index> places(columns.cols()), ranked(columns.row(row).begin(), columns.row(row).end());
    std::iota(places.begin(), places.end(), 0);
    std::ranges::stable_sort(places, outranks, [&](Index place) { return values(row, place); });
    std::ranges::stable_sort(ranked, outranks, [&](Index col) { return x(row, col); });
    for (size_t rank = 0; rank < places.size(); ++rank) columns(row, places[rank]) = ranked[rank];
  }
  return columns;
}

// The selection from `x`, which has at least k columns, that is nearest to what was observed and still allowed.
Indices selection(const Matrix& x, Index k, const std::optional<Indices>& chosen, const std::optional<Matrix>& values,
                  const Allowances& allow) {
  Indices columns = reference::top_columns(x, k);
  if (chosen) columns = admitted_selection(x, columns, *chosen, allow);
  return values && (allow.order || !chosen) ? in_order_of(*values, x, columns) : columns;
}

Indices expected_columns(const Part& problem, const Matrix& x, const Tensors& observed,
                         const std::optional<Indices>& chosen) {
  const Index k = problem.size("k");
  std::optional<Matrix> values;
  if (observed.contains("y_vals") && !observed.contains("y_indx")) values = to_matrix(observed.at("y_vals"));
  const bool is_given = problem.find_input("y_indx") != nullptr;
  Indices columns = is_given ? valid_part(problem, "y_indx").cast<Index>().eval() : Indices::Constant(x.rows(), k, -1);
  if (problem.find_input("lengths") == nullptr)
    return is_given ? columns : selection(x, k, chosen, values, problem.allow);
  for (Index row = 0; row < x.rows(); ++row) {
    const auto length = static_cast<Index>(problem.values.at("lengths").values[row]);
    const Index used = std::min(k, length);
    const auto used_part = [&]<class Slots>(const std::optional<Slots>& all) {
      return all ? std::optional<Slots>(all->row(row).head(used)) : std::nullopt;
    };
    if (is_given)
      columns.row(row) = (columns.row(row).array() < length).select(columns.row(row), -1);
    else
      columns.row(row).head(used) =
          selection(x.row(row).head(length), used, used_part(chosen), used_part(values), problem.allow);
  }
  return columns;
}

// Takes over the observed order within each column's run, where it lists the same positions.
void admit_order(reference::Routing& tables, const Tensors& observed) {
  std::vector<Index> listed(tables.col_sorted.size(), -1);
  if (observed.contains("col_sorted_indx")) {
    listed.assign(observed.at("col_sorted_indx").values.begin(), observed.at("col_sorted_indx").values.end());
  } else {
    const std::vector<double>& places = observed.at("row_sorted_indx").values;
    for (Index position = 0; position < std::ssize(places); ++position) {
      const auto place = static_cast<Index>(places[position]);
      if (place >= 0 && place < std::ssize(listed)) listed[place] = position;
    }
  }
  Index start = 0;
  for (const Index count : tables.col_sum) {
    std::vector<Index> run(listed.begin() + start, listed.begin() + start + count);
    std::ranges::sort(run);
    const bool admitted = std::equal(run.begin(), run.end(), tables.col_sorted.begin() + start);
    for (Index place = start; admitted && place < start + count; ++place)
      tables.row_sorted[tables.col_sorted[place] = listed[place]] = place;
    start += count;
  }
}

}  // namespace

Expectations topk_forward_reference(const Part& problem, const Tensors& observed) {
  const Matrix x = valid_part(problem, "x");
  const Index k = problem.size("k");
  const std::optional<Indices> chosen = observed_columns(problem, observed);
  const Indices columns = expected_columns(problem, x, observed, chosen);
  Expectations expected{
      {"y_vals",
       {.want =
            with_padding(problem, problem.parameter("apply_softmax", 1) != 0 ? reference::softmax_of_slots(x, columns)
                                                                             : reference::gather(x, columns)),
        .stored_rows = x.rows()}},
      {"y_indx", {.want = with_padding(problem, columns.cast<double>(), -1)}},
      {"bitmatrix", {.want = with_padding(problem, reference::bitmatrix(columns, x.cols())), .stored_rows = x.rows()}}};
  if (chosen && *chosen != columns)
    expected["y_indx"].explain = [x, columns, k, chosen = *chosen](int64_t at) {
      return explain_miss(x, columns, chosen, at / k);
    };
  return expected;
}

Expectations topk_backward_reference(const Part& problem, const Tensors& /*observed*/) {
  const Indices columns = valid_part(problem, "y_indx").cast<Index>();
  const Matrix dy = (columns.array() >= 0).select(valid_part(problem, "dy_vals"), 0);
  const auto dense = [&](const std::vector<double>& values) {
    return with_padding(problem,
                        reference::scatter(to_matrix({{dy.rows(), dy.cols()}, values}), columns, problem.size("cols")));
  };
  if (problem.parameter("apply_softmax", 1) == 0) {
    // Zero unless the gradients of a repeated index cancel.
    const Matrix cancelled = reference::scatter(dy.cwiseAbs(), columns, problem.size("cols")) -
                             reference::scatter(dy, columns, problem.size("cols")).cwiseAbs();
    return {
        {"dx", {.want = dense(to_tensor(dy, {}).values), .slack = with_padding(problem, 0x1p-22 * cancelled).values}}};
  }
  const Expectation selected = softmax_gradient(reference::softmax_of_slots(valid_part(problem, "x"), columns), dy);
  return {{"dx",
           {.want = dense(selected.want.values),
            .scale = dense(selected.scale).values,
            .slack = dense(selected.slack).values}}};
}

Expectations topk_routing_reference(const Part& problem, const Tensors& observed) {
  const Tensor& indices = problem.values.at("y_indx");
  reference::Routing tables = reference::routing(
      Eigen::Map<const Matrix>(indices.values.data(), indices.shape[0], indices.shape[1]).cast<Index>(),
      problem.size("cols"));
  if (!observed.empty()) admit_order(tables, observed);
  Expectations expected;
  // The case cannot be cut into parts, so each table goes as soon as it is copied.
  expected["col_sum"].want = table_of(tables.col_sum);
  expected["col_sorted_indx"].want = table_of(std::exchange(tables.col_sorted, {}));
  expected["row_sorted_indx"].want = table_of(tables.row_sorted);
  return expected;
}

}  // namespace warpgauge::operators
