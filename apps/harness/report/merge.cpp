#include "harness/report/merge.h"

#include <algorithm>

#include "harness/base/files.h"
#include "harness/report/csv.h"

namespace warpgauge::harness {
namespace fs = std::filesystem;
namespace {

fs::path as_path(const std::string& label) { return (fs::current_path() / label / "").lexically_normal(); }

// A file holds one case, whose op and type may change when it is saved again or read with other flags.
std::string case_of(const Result& result, bool from_file) {
  return from_file ? as_path(result.label).string() : Result{result.op, result.label, result.dtype}.key();
}

bool says_less(const Rerun& rerun, const Result& earlier) {
  const Result& fresh = rerun.result;
  if (fresh.failed() || earlier.outcome == Outcome::skipped) return false;
  if (!rerun.attempted) return earlier.impl == fresh.impl;
  return earlier.time_us && !rerun.timed;
}

class Merger {
 public:
  explicit Merger(Results earlier) : rows_(std::move(earlier)), outdated_(rows_.size()) {
    for (size_t at = 0; at < rows_.size(); ++at) {
      for (const bool from_file : {false, true}) by_case_.emplace(case_of(rows_[at], from_file), at);
    }
  }

  void add(const Rerun& rerun) {
    const Result& fresh = rerun.result;
    Result placed = fresh;
    std::optional<size_t> place;
    for (const size_t at : rows_about(rerun)) {
      // A row without an implementation stands for the whole case, which could not be loaded.
      if (rows_[at].impl != fresh.impl && !rows_[at].impl.empty() && !fresh.impl.empty()) continue;
      if (says_less(rerun, rows_[at])) return;
      for (const auto& [heading, cell] : rows_[at].own_cells) {
        if (!cell.empty()) placed.own_cells.emplace(heading, cell);
      }
      if (!outdated_[at] && !place) place = at;
      outdated_[at] = true;
    }
    if (place)
      replacements_[*place] = std::move(placed);
    else
      added_.push_back(std::move(placed));
  }

  Results finish() {
    Results results;
    for (size_t at = 0; at < rows_.size(); ++at) {
      if (replacements_.contains(at)) results.push_back(std::move(replacements_[at]));
      if (!outdated_[at]) results.push_back(std::move(rows_[at]));
    }
    results.insert(results.end(), added_.begin(), added_.end());
    return results;
  }

 private:
  std::set<size_t> rows_about(const Rerun& rerun) const {
    std::set<size_t> found;
    const auto look_up = [&](const std::string& key) {
      for (auto [at, end] = by_case_.equal_range(key); at != end; ++at) found.insert(at->second);
    };
    const Result& fresh = rerun.result;
    look_up(case_of(fresh, rerun.from_file));
    // A generated case that cannot be loaded is labelled with its op.
    if (!rerun.from_file) look_up(case_of({.label = fresh.op + ' ' + fresh.label}, false));
    // A folder has a row while it holds no fixture.
    for (fs::path path = as_path(fresh.label); rerun.from_file && path.has_relative_path(); path = path.parent_path())
      look_up((path / "").string());
    return found;
  }

  Results rows_;
  std::vector<bool> outdated_;
  std::multimap<std::string, size_t> by_case_;
  std::map<size_t, Result> replacements_;
  Results added_;
};

}  // namespace

Report merged(Report earlier, const std::vector<std::string>& columns, const std::vector<Rerun>& reruns) {
  for (const std::string& column : columns) {
    if (std::ranges::count(earlier.columns, column) == 0) earlier.columns.push_back(column);
  }
  Merger merger(std::move(earlier.results));
  for (const Rerun& rerun : reruns) merger.add(rerun);
  return {std::move(earlier.columns), merger.finish(), std::move(earlier.titles)};
}

Report report_to_merge_into(const fs::path& path) {
  return is_stream(path) || !fs::exists(path) || fs::is_empty(path) ? Report{} : read_csv(path);
}

void merge_into_file(const fs::path& path, const std::vector<std::string>& columns, const std::vector<Rerun>& reruns) {
  std::optional<UpdateLock> lock;
  if (!is_stream(path)) lock.emplace(path);
  write_atomically(path, format_csv(merged(report_to_merge_into(path), columns, reruns)));
}

}  // namespace warpgauge::harness
