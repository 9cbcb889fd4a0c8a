#include "harness/run/plugins/python_oracle.h"

#include "harness/check/findings.h"

namespace warpgauge::harness {
namespace {

using python::buffers_of;
using python::Json;

// JSON has no infinity.
double figure_of(const Json& number) { return number.is_null() ? HUGE_VAL : number.get<double>(); }

Verdict verdict_of(const Json& said) {
  if (said.is_null()) return {};
  Verdict verdict{.relative_error = figure_of(said["error"]),
                  .tolerance_share = figure_of(said["share"]),
                  .mismatch = said["mismatch"],
                  .may_be_chance = said["may_be_chance"],
                  .undecided = said["undecided"]};
  for (const Json& sums : said["biases"]) {
    const Bias bias{.errors = sums["errors"], .error_squares = sums["squares"], .magnitudes = sums["magnitudes"]};
    verdict.include({.bias = bias.relative(), .biased = bias.is_significant(sums["tolerance"])});
  }
  return verdict;
}

class PythonOracle final : public Oracle {
 public:
  explicit PythonOracle(const Case& problem) : judges_on_host_(!problem.op->has_example), given_(problem.given) {}
  PythonOracle(const PythonOracle&) = delete;
  PythonOracle& operator=(const PythonOracle&) = delete;
  ~PythonOracle() override {
    try {
      ask({{"do", "close"}});
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a dead CUDA context has been reported already.
    }
  }

  uintptr_t id() const { return reinterpret_cast<uintptr_t>(this); }

  Json ask(
      Json request, const std::function<void()>& progress = [] {}) const {
    request["case"] = id();
    return python::ask(request, progress);
  }

  void draw(Backend& backend, const Views& inputs, Draw draw) override {
    ask({{"do", "draw"}, {"draw", draw}, {"inputs", buffers_of(inputs, backend.stream())}});
  }

  void solve(const Views& inputs, const Views& outputs) override {
    ask({{"do", "solve"}, {"inputs", buffers_of(inputs)}, {"outputs", buffers_of(outputs)}});
  }

  Verdicts hold(const Evidence& evidence, std::optional<double> tolerance,
                const std::function<void()>& progress) override {
    std::vector<Packed> fetched;
    const auto within_reach = [&](Views views) {
      if (!judges_on_host_) return buffers_of(views, evidence.backend->stream());
      for (auto& [name, view] : views) view = fetched.emplace_back(evidence.backend->fetch(view)).view;
      return buffers_of(views);
    };
    const bool has_stored = evidence.draw == Draw::own && evidence.stored != nullptr;
    const Json said = ask({{"do", "hold"},
                           {"draw", evidence.draw},
                           {"drawn_on_gpu", evidence.backend->stream() != nullptr},
                           {"inputs", within_reach(evidence.inputs)},
                           {"outputs", within_reach(evidence.outputs)},
                           {"stored", buffers_of(has_stored ? views_of(*evidence.stored) : Views{})},
                           {"retrials_left", evidence.retrials_left ? Json(*evidence.retrials_left) : Json()},
                           {"terms",
                            {{"tolerance", tolerance ? Json(*tolerance) : Json()},
                             {"tf32", evidence.allow.tf32},
                             {"ties", evidence.allow.ties}}}},
                          progress);
    return {.own = verdict_of(said["own"]), .stored = verdict_of(said["stored"])};
  }

  Remarks remarks(bool passed) override {
    const Json said = ask({{"do", "remarks"}, {"passed", passed}});
    Remarks remarks{.checked = said["checked"], .vacuity = said["vacuity"], .dispute = said["dispute"]};
    if (!said["problem_check"].is_null()) remarks.problem_check = said["problem_check"].get<bool>();
    return remarks;
  }

  Work work() override {
    if (!work_) {
      const Json said = ask({{"do", "work"}});
      work_ = {said["flops"], said["bytes"], said["uses_tf32"]};
    }
    return *work_;
  }

 private:
  bool judges_on_host_;
  std::map<std::string, Packed> given_;  // Python reads them for as long as the case is open.
  std::optional<Work> work_;
};

}  // namespace

Json open_in_python(Case& problem, size_t op) {
  python::load();  // Before CUDA starts, since a plug-in may set its variables.
  Json axes = Json::object();
  for (const Axis& axis : problem.op->axes) {
    if (problem.axes.contains(axis.name)) axes[axis.name] = axis.text(problem.axes.at(axis.name));
  }
  Json types = Json::object();
  for (const TensorSpec& spec : problem.inputs) types[spec.name] = name_of(spec.type);
  void* stream = problem.op->has_example && gpu().backend != nullptr ? gpu().backend->stream() : nullptr;
  const auto oracle = std::make_shared<PythonOracle>(problem);
  problem.oracle = oracle;
  return oracle->ask({{"do", "open"},
                      {"op", op},
                      {"axes", axes},
                      {"dtype", name_of(problem.dtype)},
                      {"seed", problem.seed},
                      {"is_swept", problem.is_swept},
                      {"stream", reinterpret_cast<uintptr_t>(stream)},
                      {"sizes", python::sizes_of(problem)},
                      {"parameters", python::parameters_of(problem)},
                      {"types", types},
                      {"given", buffers_of(views_of(problem.given))}});
}

Json python_id(const Case& problem) {
  const auto* oracle = dynamic_cast<const PythonOracle*>(problem.oracle.get());
  return oracle == nullptr ? Json() : Json(oracle->id());
}

}  // namespace warpgauge::harness
