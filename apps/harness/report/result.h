// What one implementation did on one case. Checking and timing fill it in, and every writer and the gate read it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace warpgauge::harness {

// Reports record `refused`, which is for input that cannot be run, as a failure.
enum class Outcome { pass, fail, skipped, refused };

enum class Flag { above_ceiling, fits_in_l2, throttled, partial, sampled, biased, swept, vacuous, disputed };

// What sets the least time of a case.
enum class Bound { memory, compute, launch };

struct Flags {
  std::set<Flag> known;
  std::vector<std::string> foreign;  // Words of a report that this version does not know.

  void set(Flag flag, bool value = true) {
    if (value) known.insert(flag);
  }
  bool has(Flag flag) const { return known.contains(flag); }
};

// One of `count` parts of a run, numbered from 1.
struct Shard {
  int index = 1;
  int count = 1;
};

using Figure = std::optional<double>;

struct Result {
  std::string op;     // Empty, like `impl`, if the case could not be loaded.
  std::string label;  // The axes of a generated case, or a fixture's path.
  std::string dtype;
  std::string impl;
  Outcome outcome = Outcome::fail;
  std::string detail;

  Figure error, tolerance_share, bias_pct;
  std::string checked;        // Which elements were held against the reference.
  std::string problem_check;  // What the checker of a problem's own format says.

  Figure time_us, noise_pct, bytes, gb_per_s, tflop_per_s, ceiling_gb_per_s, pct_of_ceiling, vs_naive, vs_cublas;
  Figure vs_pytorch, ceiling_tflop_per_s, pct_of_roofline;
  std::optional<Bound> bound;
  std::string timer;
  Figure first_call_s;  // With compilation and tuning.

  std::string kernel;
  Figure workspace_bytes;
  Flags flags;
  std::string device, commit, source_hash;
  std::optional<Shard> shard;

  // Only for results that were read from a report.
  size_t line = 0;
  std::map<std::string, std::string> own_cells;  // The user's columns, by heading.

  // What identifies a measurement across reports. The order of the label's words does not matter.
  std::string key() const;
  std::string title() const;
  // Reports from before the roofline have only the share of the bandwidth.
  Figure share_of_limit() const { return pct_of_roofline ? pct_of_roofline : pct_of_ceiling; }
  bool ran() const { return outcome == Outcome::pass || outcome == Outcome::fail; }
  bool failed() const { return outcome == Outcome::fail || outcome == Outcome::refused; }
  void add_detail(const std::string& sentence) { detail += (detail.empty() ? "" : "; ") + sentence; }
};

using Results = std::vector<Result>;

struct Report {
  std::vector<std::string> columns;  // Ours by name, and the user's by heading.
  Results results;
  std::vector<std::vector<std::string>> titles;  // The user's lines above the header.
};

struct Tally {
  int passed = 0, failed = 0, skipped = 0, refused = 0, vacuous = 0;
  Figure worst_share;
  std::map<std::string, int> flagged;

  void add(const Result& result);
  // A vacuous pass shows nothing.
  bool checked_something() const { return failed > 0 || passed > vacuous; }
  // Such as "2 biased, 1 sampled".
  std::string flag_counts() const;
};

Tally tally_of(const Results& results);

}  // namespace warpgauge::harness
