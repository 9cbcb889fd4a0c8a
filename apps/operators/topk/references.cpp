#include "operators/topk/references.h"

#include <algorithm>
#include <numeric>

#include "operators/selection.h"
#include "reference/softmax.h"

namespace warpgauge::operators {
namespace {

// Pads a matrix of the valid rows to the case's rows.
Tensor with_padding(const Case& problem, const Matrix& valid, double filler = 0) {
  Tensor tensor = to_tensor(valid, {problem.size("rows"), valid.cols()});
  tensor.values.resize(count_of(tensor.shape), filler);
  return tensor;
}

Matrix valid_part(const Part& problem, const std::string& name) {
  return to_matrix(problem.values.at(name)).topRows(valid_rows(problem));
}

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

int64_t valid_rows(const Case& problem) {
  return static_cast<int64_t>(problem.parameter("n_rows", static_cast<double>(problem.size("rows"))));
}

Expectations topk_forward_reference(const Part& problem, const Tensors& observed) {
  const Matrix x = valid_part(problem, "x");
  const Index k = problem.size("k");
  Indices columns = problem.find_input("y_indx") != nullptr ? valid_part(problem, "y_indx").cast<Index>()
                                                            : reference::top_columns(x, k);
  const std::optional<Indices> chosen = observed_columns(problem, observed);
  if (chosen) columns = admitted_selection(x, columns, *chosen, problem.allow);
  if (observed.contains("y_vals") && !observed.contains("y_indx") && (problem.allow.order || !chosen))
    columns = in_order_of(to_matrix(observed.at("y_vals")), x, columns);
  const Matrix values = reference::gather(x, columns);
  Expectations expected{
      {"y_vals",
       {.want = with_padding(problem, problem.parameter("apply_softmax", 1) != 0 ? reference::softmax(values) : values),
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
  const Matrix dy = valid_part(problem, "dy_vals");
  const auto dense = [&](const std::vector<double>& values) {
    return with_padding(problem,
                        reference::scatter(to_matrix({{dy.rows(), dy.cols()}, values}), columns, problem.size("cols")));
  };
  if (problem.parameter("apply_softmax", 1) == 0) return {{"dx", {.want = dense(to_tensor(dy, {}).values)}}};
  const Expectation selected =
      softmax_gradient(reference::softmax(reference::gather(valid_part(problem, "x"), columns)), dy);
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
  const auto expect = [&](const std::string& name, const std::vector<Index>& table) {
    expected[name].want = {{std::ssize(table)}, {table.begin(), table.end()}};
  };
  // The case cannot be cut into parts, so each table goes as soon as it is copied.
  expect("col_sum", tables.col_sum);
  expect("col_sorted_indx", std::exchange(tables.col_sorted, {}));
  expect("row_sorted_indx", tables.row_sorted);
  return expected;
}

}  // namespace warpgauge::operators
