#include <algorithm>
#include <set>

#include "cli/verbs.h"
#include "harness/base/errors.h"
#include "harness/base/files.h"
#include "harness/base/text.h"
#include "harness/report/csv.h"
#include "harness/report/table.h"

namespace warpgauge::cli {
namespace {

const std::set<std::string> kFailingVerdicts{"wrong", "missing", "now skipped", "not timed", "slower"};
const std::vector<std::string> kColumns{"verdict", "op",     "case",       "dtype",    "impl",
                                        "base_us", "new_us", "change_pct", "noise_pct"};

std::string title(const Row& row) {
  return fmt::format("{} {} {} {}", row.get("op"), row.get("case"), row.get("dtype"), row.get("impl"));
}

std::map<std::string, Row> by_key(const Rows& rows, const std::string& path) {
  std::map<std::string, Row> keyed;
  for (const Row& row : rows) {
    const auto [earlier, fresh] = keyed.emplace(row.key(), row);
    if (!fresh)
      refuse("{}: lines {} and {} are both {}", path, earlier->second.get("line"), row.get("line"), title(row));
    if (row.get("status") == kPass && row.number("time_us") == 0)
      refuse("{}: line {}: time_us is 0", path, row.get("line"));
  }
  return keyed;
}

// Either row may be empty.
Row judge(const Row& base, const Row& fresh, double threshold_pct) {
  const Row& named = fresh.empty() ? base : fresh;
  Row result{{"base_us", base.get("time_us")}, {"new_us", fresh.get("time_us")}};
  for (const char* column : {"op", "case", "dtype", "impl"}) result[column] = named.get(column);
  const std::string before = base.get("status");
  const std::string now = fresh.get("status");
  const bool ran_before = !base.empty() && before != kSkipped;
  const std::optional<double> base_time = base.number("time_us");
  const std::optional<double> new_time = fresh.number("time_us");
  std::string& verdict = result["verdict"];
  if (now == kFail || now == kBadInput) {
    verdict = "wrong";
  } else if (now != kPass) {
    const char* lost = fresh.empty() ? "missing" : "now skipped";
    verdict = ran_before ? lost : "skipped";
  } else if (before != kPass) {
    verdict = ran_before ? "fixed" : "new";
  } else if (!base_time || !new_time) {
    verdict = base_time ? "not timed" : "same";
  } else {
    const double change = 100 * (*new_time - *base_time) / *base_time;
    const double noise = base.number("noise_pct").value_or(0) + fresh.number("noise_pct").value_or(0);
    const char* direction = change > 0 ? "slower" : "faster";
    verdict = std::abs(change) > std::max(threshold_pct, noise) + 1e-9 ? direction : "same";
    result.insert({{"change_pct", fmt::format("{:+.1f}", change)}, {"noise_pct", fmt::format("{:.1f}", noise)}});
  }
  return result;
}

void collect_warnings(const Row& base, const Row& fresh, std::set<std::string>& warnings) {
  if (!base.number("time_us") || !fresh.number("time_us")) return;
  for (const std::string column : {"device", "timer"}) {
    if (base.get(column) != fresh.get(column))
      warnings.insert(
          fmt::format("the {}s differ: '{}' before and '{}' now", column, base.get(column), fresh.get(column)));
  }
  if ((base.get("flags") + fresh.get("flags")).find("throttled") != std::string::npos)
    warnings.insert(title(fresh) + " ran throttled");
}

std::string markdown(const std::string& summary, const Rows& notable, const std::set<std::string>& warnings) {
  std::string text = "### warpgauge: " + summary + "\n";
  for (const std::string& warning : warnings) text += "\n> Warning: " + markdown_escaped(warning) + "\n";
  return notable.empty() ? text : text + "\n" + format_markdown(kColumns, notable);
}

}  // namespace

int compare(const CompareRequest& request) {
  if (!std::isfinite(request.threshold_pct) || request.threshold_pct < 0)
    refuse("--threshold must be a percentage of 0 or more");
  if (!request.markdown.empty()) require_distinct(request.markdown, {request.base, request.fresh});
  Rows rows = read_csv(request.base).rows;
  if (rows.empty()) refuse("{}: it has no rows to compare against", request.base);
  const Rows fresh_rows = read_csv(request.fresh).rows;
  auto base = by_key(rows, request.base);
  auto fresh = by_key(fresh_rows, request.fresh);
  std::ranges::copy_if(fresh_rows, std::back_inserter(rows), [&](const Row& row) { return !base.contains(row.key()); });

  Rows notable;
  std::map<std::string, int> counts;
  std::set<std::string> warnings;
  int failures = 0;
  for (const Row& row : rows) {
    Row result = judge(base[row.key()], fresh[row.key()], request.threshold_pct);
    collect_warnings(base[row.key()], fresh[row.key()], warnings);
    const std::string verdict = result["verdict"];
    ++counts[verdict];
    failures += kFailingVerdicts.contains(verdict) ? 1 : 0;
    if (request.all_rows || (verdict != "same" && verdict != "skipped")) notable.push_back(std::move(result));
  }
  std::stable_partition(notable.begin(), notable.end(),
                        [](const Row& row) { return kFailingVerdicts.contains(row.get("verdict")); });

  std::string summary;
  for (const auto& [verdict, count] : counts)
    summary += fmt::format("{}{} {}", summary.empty() ? "" : ", ", count, verdict);
  if (failures + counts["same"] + counts["faster"] + counts["fixed"] == 0)
    refuse("nothing to compare: no case ran in both reports ({})", summary);
  summary = fmt::format("{} ({}; threshold {:g}%)", failures > 0 ? "FAILED" : "no regression", summary,
                        request.threshold_pct);
  for (const std::string& warning : warnings) fmt::print(stderr, "warning: {}\n", printable(warning));
  fmt::print("{}{}\n", format_table(kColumns, notable), summary);
  if (!request.markdown.empty()) write_atomically(request.markdown, markdown(summary, notable, warnings));
  return failures > 0 ? kWrong : kFine;
}

}  // namespace warpgauge::cli
