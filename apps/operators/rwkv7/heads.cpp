#include "operators/rwkv7/heads.h"

#include <algorithm>

#include "reference/rwkv7.h"

namespace warpgauge::operators {
namespace {

// Cuts one head of one sequence out of the case's tensors, and puts results back.
struct HeadSlice {
  const Part& problem;
  Expectations& expected;
  int64_t state_index;
  std::vector<int64_t> rows;  // Of (B * T * H, width) tensors, in the order of the recurrence.

  Matrix tokens(const std::string& name) const {
    const Tensor& tensor = problem.values.at(name);
    const int64_t width = tensor.shape.back();
    return Eigen::Map<const Matrix>(tensor.values.data(), tensor.count() / width, width)(rows, Eigen::all);
  }

  Matrix state(const std::string& name) const {
    const int64_t keys = problem.size("K");
    const int64_t values = problem.size("V");
    if (problem.find_input(name) == nullptr) return Matrix::Zero(keys, values);
    return Eigen::Map<const Matrix>(problem.values.at(name).values.data() + state_index * keys * values, keys, values);
  }

  void set_tokens(const std::string& name, const Matrix& result) const {
    Tensor& tensor = expected.at(name).want;
    Eigen::Map<Matrix>(tensor.values.data(), tensor.count() / result.cols(), result.cols())(rows, Eigen::all) = result;
  }

  void set_state(const std::string& name, const Matrix& result) const {
    if (expected.contains(name))
      std::copy_n(result.data(), result.size(), expected.at(name).want.values.begin() + state_index * result.size());
  }
};

void run_head(const HeadSlice& slice) {
  const bool gated = is_gated(slice.problem);
  const Matrix first = slice.tokens(gated ? "kk" : "a");
  const Matrix second = slice.tokens(gated ? "a" : "b");
  const reference::Rwkv7Head in{slice.tokens("r"),
                                slice.tokens("w"),
                                slice.tokens("k"),
                                slice.tokens("v"),
                                gated ? Matrix(-first) : first,
                                gated ? Matrix(first.cwiseProduct(second)) : second,
                                slice.state("initial_state")};
  if (!is_backward(slice.problem)) {
    const reference::Rwkv7Result out = reference::rwkv7(in, rwkv7_scale(slice.problem));
    slice.set_tokens("o", out.o);
    slice.set_state("final_state", out.state);
    return;
  }
  const reference::Rwkv7Head d =
      reference::rwkv7_backward(in, rwkv7_scale(slice.problem), {slice.tokens("do"), slice.state("dfinal_state")});
  slice.set_tokens("dr", d.r);
  slice.set_tokens("dw", d.w);
  slice.set_tokens("dk", d.k);
  slice.set_tokens("dv", d.v);
  slice.set_tokens(gated ? "dkk" : "da", gated ? Matrix(d.b.cwiseProduct(second) - d.a) : d.a);
  slice.set_tokens(gated ? "da" : "db", gated ? Matrix(d.b.cwiseProduct(first)) : d.b);
  slice.set_state("dinitial_state", d.state);
}

}  // namespace

std::vector<int64_t> sequence_bounds(const Case& problem) {
  if (problem.given.contains("cu_seqlens")) {
    const Tensor bounds = read_view(problem.given.at("cu_seqlens").view);
    return {bounds.values.begin(), bounds.values.end()};
  }
  std::vector<int64_t> bounds;
  for (int64_t sequence = 0; sequence <= problem.size("B"); ++sequence) bounds.push_back(sequence * problem.size("T"));
  return bounds;
}

double rwkv7_scale(const Case& problem) {
  return problem.parameter("scale", is_gated(problem) ? 1 : 1 / std::sqrt(static_cast<double>(problem.size("K"))));
}

Expectations rwkv7_reference(const Part& problem, const Tensors& /*observed*/) {
  Expectations expected;
  for (const TensorSpec& spec : problem.outputs) {
    expected[spec.name] = {.want = Tensor(spec.shape),
                           .slice_axes = {0, spec.name.ends_with("_state") ? 1 : 2},
                           .splits_by_loudness = !spec.name.ends_with("_state"),
                           .scale_is_rms = true,
                           .least_tolerance = 0x1p-24 * static_cast<double>(problem.size("T"))};
  }
  if (has_pool(problem)) {
    Expectation& pool = expected.at("final_state");
    pool.want = problem.values.at("initial_state");
    pool.precision = coarser(problem.dtype, problem.find_input("initial_state")->type);
  }
  const std::vector<int64_t> bounds = sequence_bounds(problem);
  const int64_t heads = problem.size("H");
  for (int64_t index = 0; index < (std::ssize(bounds) - 1) * heads; ++index) {
    const int64_t entry = entry_of(problem, index / heads);
    if (entry < 0) continue;
    HeadSlice slice{problem, expected, entry * heads + index % heads, {}};
    for (int64_t token = bounds[index / heads]; token < bounds[index / heads + 1]; ++token)
      slice.rows.push_back(token * heads + index % heads);
    if (problem.parameter("reverse", 0) != 0) std::ranges::reverse(slice.rows);
    run_head(slice);
  }
  return expected;
}

}  // namespace warpgauge::operators
