#include "harness/report/gate.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "harness/base/errors.h"

namespace warpgauge::harness {
namespace {

// Percentage points beyond the threshold that noise may excuse.
constexpr double kMostExcusedPct = 5;
constexpr double kRoundingPct = 1e-9;

struct Located {
  const Result* result;
  const std::string* path;
};

std::map<std::string, Located> by_key(const Recording& recording) {
  std::map<std::string, Located> keyed;
  for (const auto& [path, results] : recording.files) {
    for (const Result& result : results) {
      const auto [earlier, fresh] = keyed.emplace(result.key(), Located{&result, &path});
      const size_t line = earlier->second.result->line;
      if (!fresh && earlier->second.path == &path)
        refuse("{}: lines {} and {} are both {}", path, line, result.line, result.title());
      if (!fresh)
        refuse("{}: line {} and {}: line {} are both {}", *earlier->second.path, line, path, result.line,
               result.title());
      if (result.outcome == Outcome::pass && result.time_us == 0)
        refuse("{}: line {}: time_us is 0", path, result.line);
    }
  }
  return keyed;
}

void judge_times(Change& change, double base_us, double new_us, double noise, double threshold) {
  const double growth = 100 * (new_us - base_us) / base_us;
  change.change_pct = growth;
  change.noise_pct = noise;
  if (std::abs(growth) > std::max(threshold, noise) + kRoundingPct) {
    change.verdict = growth > 0 ? GateVerdict::slower : GateVerdict::faster;
  } else if (growth > threshold + kMostExcusedPct + kRoundingPct) {
    change.verdict = GateVerdict::inconclusive;
    change.reason = "too noisy to tell; run it again";
  }
}

// Either row may be null.
Change judge(const Result* base, const Result* fresh, const Result& subject, double threshold) {
  Change change{.subject = subject};
  if (base != nullptr) change.base_us = base->time_us;
  if (fresh != nullptr) change.new_us = fresh->time_us;
  const bool ran_before = base != nullptr && base->outcome != Outcome::skipped;
  if (fresh == nullptr) {
    change.verdict = ran_before ? GateVerdict::missing : GateVerdict::skipped;
  } else if (fresh->outcome != Outcome::pass) {
    change.verdict = ran_before ? GateVerdict::now_skipped : GateVerdict::skipped;
    if (fresh->failed()) change.verdict = GateVerdict::wrong;
    change.reason = fresh->detail;
  } else if (!ran_before || base->failed()) {
    change.verdict = ran_before ? GateVerdict::fixed : GateVerdict::added;
  } else if (change.base_us && change.new_us) {
    judge_times(change, *change.base_us, *change.new_us, base->noise_pct.value_or(0) + fresh->noise_pct.value_or(0),
                threshold);
  } else if (change.base_us) {
    change.verdict = GateVerdict::not_timed;
  } else if (change.new_us) {
    change.verdict = GateVerdict::inconclusive;
    change.reason = "the baseline has no time; record it with bench";
  }
  return change;
}

void collect_warnings(const Result& base, const Result& fresh, std::set<std::string>& warnings) {
  if (!base.time_us || !fresh.time_us) return;
  for (const auto& [what, member] : {std::pair{"devices", &Result::device}, std::pair{"timers", &Result::timer}}) {
    if (base.*member != fresh.*member)
      warnings.insert(fmt::format("the {} differ: '{}' before and '{}' now", what, base.*member, fresh.*member));
  }
  if (base.flags.has(Flag::throttled) || fresh.flags.has(Flag::throttled))
    warnings.insert(fresh.title() + " ran throttled");
}

}  // namespace

std::string name_of(GateVerdict verdict) {
  static constexpr std::array kNames{"wrong",  "slower", "inconclusive", "missing", "now skipped", "not timed",
                                     "faster", "fixed",  "new",          "same",    "skipped"};
  return kNames.at(static_cast<size_t>(verdict));
}

bool Comparison::is_decisive() const {
  return std::ranges::any_of(changes, [](const Change& change) {
    return change.verdict != GateVerdict::added && change.verdict != GateVerdict::skipped;
  });
}

std::string Comparison::counts() const {
  std::map<std::string, int> counts;
  for (const Change& change : changes) ++counts[name_of(change.verdict)];
  std::string text;
  for (const auto& [verdict, count] : counts) text += fmt::format("{}{} {}", text.empty() ? "" : ", ", count, verdict);
  return text;
}

std::string Comparison::summary() const {
  return fmt::format("{} ({}; threshold {:g}%)", failed() ? "FAILED" : "no regression", counts(), threshold_pct);
}

Comparison compare_runs(const Recording& base, const Recording& fresh, double threshold_pct) {
  if (!std::isfinite(threshold_pct) || threshold_pct < 0) refuse("--threshold must be a percentage of 0 or more");
  const auto before = by_key(base), now = by_key(fresh);
  Comparison comparison{.threshold_pct = threshold_pct};
  for (const Result& earlier : base.results()) {
    const Result* later = now.contains(earlier.key()) ? now.at(earlier.key()).result : nullptr;
    comparison.changes.push_back(judge(&earlier, later, later == nullptr ? earlier : *later, threshold_pct));
    if (later != nullptr) collect_warnings(earlier, *later, comparison.warnings);
  }
  for (const Result& later : fresh.results()) {
    if (!before.contains(later.key())) comparison.changes.push_back(judge(nullptr, &later, later, threshold_pct));
  }
  std::ranges::stable_sort(comparison.changes, {}, [](const Change& change) {
    return std::pair(change.verdict, change.is_notable() ? -std::abs(change.change_pct.value_or(0)) : 0);
  });
  comparison.warnings.insert({base.incompleteness(), fresh.incompleteness()});
  comparison.warnings.erase("");
  return comparison;
}

Table table_of(const std::vector<Change>& changes) {
  const auto text = [](const Figure& value, const char* format) {
    return value ? fmt::format(fmt::runtime(format), *value) : "";
  };
  Table table{{"verdict", "op", "case", "dtype", "impl", "base_us", "new_us", "change_pct", "noise_pct", "reason"}, {}};
  for (const Change& change : changes) {
    const Result& subject = change.subject;
    table.rows.push_back({name_of(change.verdict), subject.op, subject.label, subject.dtype, subject.impl,
                          text(change.base_us, "{:.3f}"), text(change.new_us, "{:.3f}"),
                          text(change.change_pct, "{:+.1f}"), text(change.noise_pct, "{:.1f}"), change.reason});
  }
  return table;
}

}  // namespace warpgauge::harness
