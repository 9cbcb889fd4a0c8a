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
  not_gated,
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
  std::set<std::string> warnings;  // Those about this row, and about the runs as a whole.

  bool is_notable() const { return verdict < GateVerdict::same; }
};

struct Comparison {
  double threshold_pct = 0;
  std::vector<Change> changes;  // Worst first.
  std::set<std::string> warnings;

  bool failed() const { return !changes.empty() && fails(changes.front().verdict); }
  std::string counts() const;
  std::string summary() const;
};

// The one verdict of `compare` and `report`: the first recording is the baseline, and the others are the new run.
// Refuses a key that appears twice in a run, and runs in which no case ran twice or failed the gate.
Comparison compare_runs(const std::vector<Recording>& recordings, double threshold_pct);
Table table_of(const std::vector<Change>& changes);

}  // namespace warpgauge::harness
