#include "harness/check/blame.h"

#include "harness/base/errors.h"

namespace warpgauge::harness {
namespace {

bool all_pass(const Verdicts& verdicts) {
  return verdicts.own.passes() && verdicts.stored.passes() && verdicts.mutual.passes();
}

std::string allowance_hint(Judge& judge, const Case& problem, Evidence evidence, Sampling sampling) {
  const Allowances before = evidence.allow, possible = problem.op->choices;
  for (const Allowances more :
       {Allowances{.ties = true}, Allowances{.order = true}, Allowances{.ties = true, .order = true}}) {
    evidence.allow = before | more;
    if ((possible | more) == possible && evidence.allow != before && all_pass(judge.hold(evidence, sampling)))
      return fmt::format("; it is right but for its choice, which --allow {} accepts", more.names());
  }
  return "";
}

std::string dtype_hint(const Case& problem) {
  if (problem.dtype != Element::fp32 || !problem.op->takes_dtype()) return "";
  for (const Element type : {Element::bf16, Element::fp16}) {
    const std::string& first_output = problem.outputs.front().name;
    const bool stored_fit = !problem.stored.contains(first_output) || problem.stored.at(first_output).fits(type);
    if (stored_fit && problem.given.at(problem.inputs.front().name).fits(type))
      return fmt::format("; its values all fit {0}: if it was computed in that type, try --dtype {0}", name_of(type));
  }
  return "";
}

std::string transposition_hint(const Case& problem, std::optional<double> tolerance) {
  try {
    const Case transposed = problem.read_transposed();
    const Evidence evidence{.backend = &host_backend(), .inputs = views_of(transposed.given), .allow = problem.allow};
    if (Judge(transposed, tolerance).hold(evidence).stored.passes()) return std::string("; ") + kTransposedAdvice;
  } catch (const InputError&) {
    return "";  // Reversed, its shapes do not even fit.
  }
  return "";
}

}  // namespace

std::string blame(const Verdicts& verdicts, const Case& problem, Draw draw, bool is_reference) {
  const auto& [own, stored, mutual] = verdicts;
  if (!stored.passes()) {
    std::string text = "the stored outputs disagree with the reference";
    if (!is_reference && own.passes()) text += ", which this implementation matches";
    if (!own.passes())
      text += mutual.passes() ? ", and this implementation matches them" : ", and this implementation matches neither";
    return text + ": " + stored.mismatch;
  }
  const bool has_stored = draw == Draw::own && !problem.stored.empty();
  if (!own.passes())
    return fmt::format("disagrees with the reference{}: {}", has_stored ? ", which the stored outputs match" : "",
                       own.mismatch);
  return mutual.passes() || is_reference ? "" : "matches the reference but not the stored outputs: " + mutual.mismatch;
}

std::string remedies(Judge& judge, const Case& problem, const Evidence& evidence, const Verdicts& verdicts,
                     Sampling sampling) {
  constexpr int64_t kLargestReread = 1 << 24;
  std::string text = allowance_hint(judge, problem, evidence, sampling);
  if (verdicts.stored.passes() || !text.empty()) return text;
  if (problem.read_transposed && problem.element_count() <= kLargestReread)
    text = transposition_hint(problem, judge.tolerance());
  return text.empty() ? dtype_hint(problem) : text;
}

}  // namespace warpgauge::harness
