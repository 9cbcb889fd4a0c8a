#include "cli/run.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "build_info.h"
#include "harness/base/errors.h"
#include "harness/base/files.h"
#include "harness/base/text.h"
#include "harness/report/csv.h"
#include "harness/report/junit.h"

namespace warpgauge::cli {
namespace {

// Rewrites one line on a terminal, and adds a line now and then in a log.
class Progress {
 public:
  explicit Progress(const std::vector<Job>& jobs) : jobs_(jobs) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (terminal_) std::fputs("\r\033[K", stderr);
  }

  void show(size_t job) {
    const auto now = std::chrono::steady_clock::now();
    if (now - shown_ < std::chrono::milliseconds(terminal_ ? 200 : 10'000)) return;
    shown_ = now;
    const std::string line = fmt::format("[{}/{}] {}", job + 1, jobs_.size(), printable(jobs_[job].title));
    fmt::print(stderr, "{}", terminal_ ? "\r\033[K" + line.substr(0, 78) : line + "\n");
  }

 private:
  const std::vector<Job>& jobs_;
  bool terminal_ = isatty(STDERR_FILENO) != 0;
  std::chrono::steady_clock::time_point shown_ = std::chrono::steady_clock::now();
};

void require_known_names(const Operators& operators, const RunRequest& request) {
  std::set<std::string> implementations;
  std::set<std::string> variants{"all"};
  for (const Operator* op : select_operators(
           operators, request.selection.paths.empty() ? request.selection.ops : std::vector<std::string>{})) {
    for (const Implementation& implementation : op->implementations) {
      implementations.insert(implementation.name);
      variants.insert(implementation.variants.begin(), implementation.variants.end());
    }
  }
  const auto require = [](const char* kind, const std::vector<std::string>& names, const std::set<std::string>& known) {
    for (const std::string& name : names) {
      if (!known.contains(name)) refuse("unknown {} '{}'{}", kind, name, suggest(name, {known.begin(), known.end()}));
    }
  };
  require("implementation", request.options.implementations, implementations);
  require("variant", request.options.variants, variants);
}

bool merges_into_earlier(const RunRequest& request) { return request.merge && std::filesystem::exists(request.csv); }

void print_findings(const Rows& rows) {
  std::set<std::string> notes;
  std::map<std::string, std::map<std::string, int>> skips;
  for (const Row& row : rows) {
    const std::string status = row.get("status");
    const std::string detail = printable(row.get("detail"));
    if (row.contains("note")) notes.insert(printable(row.get("case") + ": " + row.get("note")));
    if (status == kSkipped) ++skips[detail][row.get("impl")];
    if (status == kBadInput) fmt::print(stderr, "error: {}: {}\n", printable(row.get("case")), detail);
    if (status != kFail) continue;
    fmt::print("FAIL {} {} {} {}\n  {}\n", row.get("op"), printable(row.get("case")), row.get("dtype"),
               printable(row.get("impl")), detail);
    if (!row.contains("replay")) continue;
    const std::string name = row.get("impl");
    const size_t colon = name.find(':');
    fmt::print("  replay: {} --impl {}{}\n", row.get("replay"), shell_quoted(name.substr(0, colon)),
               colon == std::string::npos ? "" : " --variant " + name.substr(colon + 1));
  }
  for (const std::string& note : notes) fmt::print("note: {}\n", note);
  for (const auto& [reason, counts] : skips) {
    std::string names;
    for (const auto& [name, count] : counts)
      names += fmt::format("{}{} ({})", names.empty() ? "" : ", ", printable(name), count);
    fmt::print("skipped {}: {}\n", names, reason);
  }
}

void write_report(const RunRequest& request, Report report) {
  for (Row& row : report.rows) {
    row["commit"] = commit();
    if (row["status"] == kBadInput) row["status"] = kFail;
  }
  if (merges_into_earlier(request)) report = merged(read_csv(request.csv), report);
  write_atomically(request.csv, format_csv(report));
}

}  // namespace

Rows run(const Operators& operators, const RunRequest& request, const std::vector<Job>& jobs) {
  require_known_names(operators, request);
  for (const std::string& output : {request.csv, request.junit}) {
    if (output.empty()) continue;
    require_writable(output);
    for (const Job& job : jobs) require_distinct(output, {job.title});
  }
  if (merges_into_earlier(request)) read_csv(request.csv);
  if (!request.options.trial.dump_folder.empty())
    std::filesystem::create_directories(request.options.trial.dump_folder);
  if (request.require_gpu) {
    const std::string absence = gpu_absence();
    if (!absence.empty()) throw GpuRequired(absence);
  }
  Progress progress(jobs);
  return run_jobs(jobs, request.options, [&](size_t job) { progress.show(job); });
}

Rows rows_that_ran(const Rows& rows) {
  Rows ran = rows;
  std::erase_if(ran, [](const Row& row) { return row.get("status") != kPass && row.get("status") != kFail; });
  return ran;
}

int conclude(const RunRequest& request, const Rows& rows, const std::vector<std::string>& csv_columns) {
  std::fflush(stdout);
  print_findings(rows);
  std::map<std::string, int> counts;
  for (const Row& row : rows) ++counts[row.get("status")];
  fmt::print("{} passed, {} failed, {} skipped{}\n", counts[kPass], counts[kFail], counts[kSkipped],
             counts[kBadInput] > 0 ? fmt::format(", {} refused", counts[kBadInput]) : "");
  std::fflush(stdout);
  const bool nothing_ran = counts[kPass] + counts[kFail] == 0;
  // A mistyped command must not replace a good report with an empty one.
  if (!request.csv.empty() && (!nothing_ran || counts[kSkipped] > 0)) write_report(request, {csv_columns, rows});

  if (!request.junit.empty()) write_atomically(request.junit, format_junit(rows));

  const bool named_gpu_work = !request.options.implementations.empty() || !request.options.variants.empty();
  if (named_gpu_work && std::ranges::any_of(rows, [](const Row& row) { return row.contains("no_gpu"); })) return kNoGpu;
  if (nothing_ran && counts[kBadInput] == 0) fmt::print(stderr, "error: nothing was checked\n");
  if (nothing_ran || counts[kBadInput] > 0) return kBadUsage;
  return counts[kFail] > 0 ? kWrong : kFine;
}

}  // namespace warpgauge::cli
