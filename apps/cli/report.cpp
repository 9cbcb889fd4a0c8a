#include <algorithm>
#include <set>

#include "cli/verbs.h"
#include "harness/base/errors.h"
#include "harness/base/files.h"
#include "harness/base/text.h"
#include "harness/report/chart.h"
#include "harness/report/csv.h"

namespace warpgauge::cli {
namespace {

constexpr const char* kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>warpgauge report</title>
<style>
body { font: 14px/1.45 sans-serif; max-width: 1040px; margin: 2em auto; padding: 0 1em; color: #222; background: white }
h2 { margin-top: 2em; border-bottom: 1px solid #ccc }
nav a { margin-right: 1em; display: inline-block }
summary { cursor: pointer; font-weight: bold; margin: .8em 0 }
details { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-size: 12px }
th, td { padding: 2px 8px; text-align: left; border-bottom: 1px solid #eee }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
tr.fail { background: #fde7e9 }
tr.skipped { color: #777 }
</style>
<h1>warpgauge report</h1>
)";

struct Column {
  std::string name;
  std::string heading;
  bool numeric = true;
};

std::string cell_text(const Row& row, const std::string& column) {
  const std::optional<double> share = column == "tolerance_share" ? row.number(column) : std::nullopt;
  if (!share) return markup_escaped(row.get(column));
  return fmt::format(R"({:.0f}% <meter value="{:.3f}" high="0.99" optimum="0"></meter>)", 100 * *share,
                     std::min(*share, 1.0));
}

std::string table(const std::string& caption, std::vector<Column> columns, const Rows& rows, bool open) {
  if (rows.empty()) return "";
  std::erase_if(columns, [&](const Column& column) {
    return std::ranges::all_of(rows, [&](const Row& row) { return row.get(column.name).empty(); });
  });
  std::string html = fmt::format("<details{}><summary>{}</summary><table>\n<tr>", open ? " open" : "", caption);
  for (const Column& column : columns)
    html += fmt::format("<th{}>{}", column.numeric ? " class=number" : "", column.heading);
  for (const Row& row : rows) {
    html += fmt::format("\n<tr class=\"{}\">", row.get("status"));
    for (const Column& column : columns)
      html += fmt::format("<td{}>{}", column.numeric ? " class=number" : "", cell_text(row, column.name));
  }
  return html + "\n</table></details>\n";
}

Rows with_status(Rows rows, const std::set<std::string>& statuses) {
  std::erase_if(rows, [&](const Row& row) { return !statuses.contains(row.get("status")); });
  return rows;
}

Rows timed_rows(const Rows& rows) {
  Rows timed = with_status(rows, {kPass});
  std::erase_if(timed, [](const Row& row) { return row.number("time_us").value_or(0) <= 0; });
  const auto case_of = [](const Row& row) {
    return row.get("file") + '\n' + row.get("case") + '\n' + row.get("dtype");
  };
  std::map<std::string, double> fastest;
  for (const Row& row : timed) {
    double& best = fastest.emplace(case_of(row), HUGE_VAL).first->second;
    best = std::min(best, row.number("time_us").value_or(0));
  }
  for (Row& row : timed)
    row["behind"] = fmt::format("{:.2f}", row.number("time_us").value_or(0) / fastest[case_of(row)]);
  return timed;
}

Rows accuracy_by_series(const Rows& rows) {
  std::map<std::string, Row> tallies;
  for (const Row& row : rows) {
    Row& tally = tallies[row.get("series")];
    tally["series"] = row.get("series");
    tally[row.get("status")] = fmt::format("{}", tally.number(row.get("status")).value_or(0) + 1);
    if (row.number("tolerance_share") > tally.number("tolerance_share"))
      tally["tolerance_share"] = row.get("tolerance_share");
  }
  Rows summary;
  for (const auto& [name, tally] : tallies) summary.push_back(tally);
  return summary;
}

std::string section(size_t index, const std::string& op, const Rows& rows) {
  const Column label{"case", "case", false}, dtype{"dtype", "dtype", false}, series{"series", "implementation", false},
      detail{"detail", "detail", false};
  const Column share{"tolerance_share", "error, of tolerance"};
  return fmt::format("<h2 id=\"op{}\">{}</h2>\n", index, markup_escaped(op)) +
         table("Failures", {label, dtype, series, detail}, with_status(rows, {kFail, kBadInput}), true) +
         throughput_chart(op, rows) +
         table("Times and speed-ups",
               {label,
                dtype,
                series,
                {"time_us", "time, &micro;s"},
                {"noise_pct", "noise, %"},
                {"pct_of_ceiling", "% of ceiling"},
                {"vs_naive", "speed-up on naive"},
                {"vs_cublas", "speed-up on cuBLAS"},
                {"behind", "time / fastest"},
                share,
                {"flags", "flags", false}},
               timed_rows(rows), true) +
         table("Checks",
               {series,
                {kPass, "passed"},
                {kFail, "failed"},
                {kSkipped, "skipped"},
                {"tolerance_share", "worst error, of tolerance"}},
               accuracy_by_series(rows), true) +
         table("Skipped", {label, dtype, series, detail}, with_status(rows, {kSkipped}), false);
}

// A series is an implementation, and also names its file if several files time it.
Rows read_all(const std::vector<std::string>& paths) {
  Rows rows;
  std::map<std::string, std::set<std::string>> timed_in;
  for (const std::string& path : paths) {
    for (Row row : read_csv(path).rows) {
      row["file"] = path;
      if (row.number("time_us")) timed_in[row.get("impl")].insert(path);
      rows.push_back(std::move(row));
    }
  }
  for (Row& row : rows)
    row["series"] = row.get("impl") + (timed_in[row.get("impl")].size() > 1 ? " (" + row.get("file") + ")" : "");
  return rows;
}

std::string overview(const Rows& rows) {
  std::set<std::string> sources;
  std::map<std::string, int> counts;
  for (const Row& row : rows) {
    ++counts[row.get("status")];
    if (!row.get("device").empty())
      sources.insert(row.get("file") + ": " + row.get("device") +
                     (row.get("commit").empty() ? "" : ", commit " + row.get("commit")));
  }
  std::string html = fmt::format("<p>{} passed, <strong>{} failed</strong>, {} skipped.</p>\n<ul>", counts[kPass],
                                 counts[kFail] + counts[kBadInput], counts[kSkipped]);
  for (const std::string& source : sources) html += "<li>" + markup_escaped(source);
  return html + "</ul>\n";
}

}  // namespace

int report(const ReportRequest& request) {
  require_distinct(request.output, request.paths);
  Rows rows = read_all(request.paths);
  if (!request.op.empty()) std::erase_if(rows, [&](const Row& row) { return row.get("op") != request.op; });
  if (rows.empty()) refuse("there are no rows{} to report", request.op.empty() ? "" : " of " + request.op);
  std::vector<std::string> ops;
  std::map<std::string, Rows> by_op;
  for (const Row& row : rows) {
    const std::string op = row.get("op").empty() ? "unreadable input" : row.get("op");
    if (!by_op.contains(op)) ops.push_back(op);
    by_op[op].push_back(row);
  }

  std::string page;
  if (request.output.ends_with(".svg")) {
    page = throughput_chart(ops.front(), rows);
    if (ops.size() != 1 || page.empty())
      refuse("an SVG holds the chart of one operator with timed rows; name it with --op");
  } else {
    page = kHead + overview(rows) + "<nav>";
    for (size_t index = 0; index < ops.size(); ++index)
      page += fmt::format("<a href=\"#op{}\">{}</a>", index, markup_escaped(ops[index]));
    page += "</nav>\n";
    for (size_t index = 0; index < ops.size(); ++index) page += section(index, ops[index], by_op[ops[index]]);
    page += "</html>\n";
  }
  write_atomically(request.output, page);
  fmt::print(stderr, "wrote {}\n", printable(request.output));
  return kFine;
}

}  // namespace warpgauge::cli
