#include "harness/report/gate.h"

#include <algorithm>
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
  } else if (base == nullptr) {
    change.verdict = GateVerdict::added;
  } else if (!ran_before) {
    change.verdict = GateVerdict::not_gated;
    change.reason = "the baseline skipped it; record it with bench --merge";
    change.warnings.insert(fresh->title() + " is not gated, as the baseline skipped it");
  } else if (base->failed()) {
    change.verdict = GateVerdict::fixed;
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

bool decides_nothing(const Change& change) {
  return change.verdict == GateVerdict::added || change.verdict == GateVerdict::not_gated ||
         change.verdict == GateVerdict::skipped;
}

}  // namespace

std::string name_of(GateVerdict verdict) {
  static const std::map<GateVerdict, std::string> kNames{{GateVerdict::wrong, "wrong"},
                                                         {GateVerdict::slower, "slower"},
                                                         {GateVerdict::inconclusive, "inconclusive"},
                                                         {GateVerdict::missing, "missing"},
                                                         {GateVerdict::now_skipped, "now skipped"},
                                                         {GateVerdict::not_timed, "not timed"},
                                                         {GateVerdict::faster, "faster"},
                                                         {GateVerdict::fixed, "fixed"},
                                                         {GateVerdict::not_gated, "not gated"},
                                                         {GateVerdict::added, "new"},
                                                         {GateVerdict::same, "same"},
                                                         {GateVerdict::skipped, "skipped"}};
  return kNames.at(verdict);
}

std::string Comparison::counts() const {
  std::map<std::string, int> counts;
  for (const Change& change : changes) ++counts[name_of(change.verdict)];
  std::string text;
  for (const auto& [verdict, count] : counts) text += fmt::format("{}{} {}", text.empty() ? "" : ", ", count, verdict);
  return text;
}

std::string Comparison::summary() const {
  Tally tally;
  for (const Change& change : changes) tally.add(change.subject);
  return fmt::format("{} ({}; threshold {:g}%){}", failed() ? "FAILED" : "no regression", counts(), threshold_pct,
                     tally.flagged.empty() ? "" : "; flagged: " + tally.flag_counts());
}

Comparison compare_runs(const std::vector<Recording>& recordings, double threshold_pct) {
  const Recording& base = recordings.front();
  if (recordings.size() < 2) refuse("compare needs a baseline and a new run, but was given one run: {}", base.name());
  if (base.results().empty()) refuse("{}: it has no rows to compare against", base.name());
  const Recording fresh = joined({recordings.begin() + 1, recordings.end()});
  const auto before = by_key(base), now = by_key(fresh);
  Comparison comparison{.threshold_pct = threshold_pct};
  for (const Result& earlier : base.results()) {
    const Result* later = now.contains(earlier.key()) ? now.at(earlier.key()).result : nullptr;
    comparison.changes.push_back(judge(&earlier, later, later == nullptr ? earlier : *later, threshold_pct));
    if (later != nullptr) collect_warnings(earlier, *later, comparison.changes.back().warnings);
  }
  for (const Result& later : fresh.results()) {
    if (!before.contains(later.key())) comparison.changes.push_back(judge(nullptr, &later, later, threshold_pct));
  }
  std::ranges::stable_sort(comparison.changes, {}, [](const Change& change) {
    return std::pair(change.verdict, change.is_notable() ? -std::abs(change.change_pct.value_or(0)) : 0);
  });
  if (std::ranges::all_of(comparison.changes, decides_nothing))
    refuse("nothing to compare: no case ran in both reports ({})", comparison.counts());
  std::set<std::string> gaps{base.incompleteness(), fresh.incompleteness()};
  gaps.erase("");
  for (Change& change : comparison.changes) {
    change.warnings.insert(gaps.begin(), gaps.end());
    comparison.warnings.insert(change.warnings.begin(), change.warnings.end());
  }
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
