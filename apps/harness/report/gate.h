// The regression gate: a verdict for each row of a run against a baseline.
#pragma once

#include "harness/report/recording.h"
#include "harness/report/table.h"

namespace warpgauge::harness {

// Worst first. Those before `faster` fail the gate.
enum class GateVerdict {
  wrong,
  slower,
  inconclusive,
  missing,
  now_skipped,
  not_timed,
  faster,
  fixed,
  added,
  same,
  skipped
};

inline bool fails(GateVerdict verdict) { return verdict < GateVerdict::faster; }
std::string name_of(GateVerdict verdict);

struct Change {
  GateVerdict verdict = GateVerdict::same;
  Result subject;  // The new row, or the baseline's if there is none.
  Figure base_us, new_us, change_pct, noise_pct;
  std::string reason;

  bool is_notable() const { return verdict < GateVerdict::same; }
};

struct Comparison {
  double threshold_pct = 0;
  std::vector<Change> changes;  // Worst first.
  std::set<std::string> warnings;

  bool failed() const { return !changes.empty() && fails(changes.front().verdict); }
  // Whether any case ran in both reports, or failed the gate.
  bool is_decisive() const;
  std::string counts() const;
  std::string summary() const;
};

// Refuses a key that appears twice in a run, and a threshold that is no percentage.
Comparison compare_runs(const Recording& base, const Recording& fresh, double threshold_pct);
Table table_of(const std::vector<Change>& changes);

}  // namespace warpgauge::harness
