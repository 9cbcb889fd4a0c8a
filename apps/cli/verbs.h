// The verbs, and the options that the command line fills in. Each returns an exit status.
#pragma once

#include "harness/run/plugins.h"
#include "harness/run/schedule.h"

namespace warpgauge::cli {

using namespace harness;  // NOLINT(google-build-using-namespace): the verbs are thin layers over the harness.

enum ExitStatus { kFine = 0, kWrong = 1, kBadUsage = 2, kNoGpu = 3 };

// Which cases a verb works on.
struct Selection {
  std::vector<std::string> ops;
  std::vector<std::string> paths;
  std::string report;  // Whose cases run again.
  std::vector<std::string> dtypes;
  std::map<std::string, std::vector<std::string>> axes;
  std::map<std::string, std::string> flags;  // Of the axes.
  bool sweep = false;
  bool small = false;
  int count = 20;  // Shapes of each operator in a timed sweep.
  uint64_t seed = 1;
};

struct RunRequest {
  Selection selection;
  RunOptions options;
  std::optional<Shard> shard;
  std::string program;  // How to call this program again, for replay commands.
  Sources sources;
  std::string dump_folder;
  std::string csv;
  std::string json;
  std::string junit;
  bool merge = false;
  bool resume = false;
  bool require_gpu = false;
};

// What compare and report share.
struct GateRequest {
  std::vector<std::string> paths;
  std::vector<std::string> implementations;
  double threshold_pct = 5;
};

struct CompareRequest : GateRequest {
  std::string markdown;
  std::string json;
  bool all_rows = false;
};

struct ReportRequest : GateRequest {
  std::string output;
  std::string op;
  bool roofline = false;
};

int compare(const CompareRequest& request);
int report(const ReportRequest& request);
int list(const Operators& operators, const Selection& selection);
int validate(const Operators& operators, const RunRequest& request);
int bench(const Operators& operators, RunRequest request);
int gen(const Operators& operators, const RunRequest& request, const std::string& output);

}  // namespace warpgauge::cli
