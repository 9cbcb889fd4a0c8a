#include "harness/report/page.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/base/errors.h"
#include "harness/base/text.h"
#include "harness/report/chart.h"
#include "harness/report/gate.h"
#include "harness/report/roofline_chart.h"

namespace warpgauge::harness {
namespace {

constexpr size_t kRowsInSight = 10;

constexpr const char* kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>warpgauge report</title>
<style>
body { font: 14px/1.45 sans-serif; max-width: 1180px; margin: 1.5em auto; padding: 0 1em; color: #222; background: white }
h1 { font-size: 22px; margin: 0 0 .5em; padding: .6em .8em; border-radius: 6px }
h1 small { display: block; font-size: 14px; font-weight: normal }
h1.good { background: #dff3e4; color: #0b5226 }
h1.bad { background: #fde7e9; color: #8f0018 }
h1.open, .warning { background: #fff4d6; color: #5c4400 }
h2 { font-size: 17px; margin: 1.4em 0 .4em }
h3 { font-size: 14px; margin: 1.2em 0 .3em }
.warning { padding: .3em .8em; margin: .3em 0 }
summary { cursor: pointer; padding: .35em 0 }
details.op { border-bottom: 1px solid #ddd }
details.op > summary b { display: inline-block; min-width: 11em }
em { color: #b00020; font-style: normal; font-weight: bold }
p, li, summary, td.long { overflow-wrap: anywhere }
table { border-collapse: collapse; width: 100%; font-size: 12px }
th, td { padding: 2px 6px; text-align: left; vertical-align: top; border-bottom: 1px solid #eee }
.number { text-align: right; font-variant-numeric: tabular-nums }
@media (max-width: 900px) { th, td { overflow-wrap: anywhere; padding: 2px 3px } }
</style>
)";

std::string folded(const std::string& summary, const std::string& contents) {
  return contents.empty() ? "" : fmt::format("<details><summary>{}</summary>\n{}</details>\n", summary, contents);
}

std::string titled(const std::string& heading, const std::string& contents) {
  return contents.empty() ? "" : heading + "\n" + contents;
}

// The first rows, and the others folded.
std::string shortened(Table table) {
  if (table.rows.size() <= kRowsInSight + 2) return format_html(table);
  const Table rest{table.headings, {table.rows.begin() + kRowsInSight, table.rows.end()}};
  table.rows.resize(kRowsInSight);
  return format_html(table) + folded(fmt::format("{} more", rest.rows.size()), format_html(rest));
}

template <class Keep>
Results results_where(const Entries& entries, Keep keep) {
  Results kept;
  for (const Entry& entry : entries) {
    if (!keep(entry.result)) continue;
    kept.push_back(entry.result);
    kept.back().impl = entry.series;
  }
  return kept;
}

Table times_table(const Entries& entries) {
  const Results timed = results_where(
      entries, [](const Result& result) { return result.outcome == Outcome::pass && result.time_us > 0; });
  Table table =
      table_of({"case", "dtype", "impl", "time_us", "noise_pct", "pct_of_ceiling", "tflop_per_s", "pct_of_roofline",
                "bound", "vs_naive", "vs_cublas", "vs_pytorch", "tolerance_share", "flags"},
               timed);
  table.headings = {
      "case",          "type",  "implementation", "time, µs",       "noise, %",        "% of bandwidth",     "TFLOP/s",
      "% of roofline", "bound", "against naive",  "against cuBLAS", "against PyTorch", "share of tolerance", "flags"};
  std::map<std::string, double> fastest;
  for (const Result& result : timed) {
    double& best = fastest.emplace(result.label + '\n' + result.dtype, HUGE_VAL).first->second;
    best = std::min(best, result.time_us.value_or(0));
  }
  constexpr int kPlace = 4;
  table.headings.insert(table.headings.begin() + kPlace, "time / fastest");
  for (size_t at = 0; at < timed.size(); ++at) {
    const double behind = timed[at].time_us.value_or(0) / fastest[timed[at].label + '\n' + timed[at].dtype];
    table.rows[at].insert(table.rows[at].begin() + kPlace, fmt::format("{:.2f}", behind));
  }
  return table;
}

Table checks_table(const Entries& entries) {
  std::map<std::string, Tally> tallies;
  for (const Entry& entry : entries) tallies[entry.series].add(entry.result);
  Table table{{"implementation", "passed", "failed", "skipped", "worst share of tolerance", "flags"}, {}};
  for (const auto& [series, tally] : tallies) {
    table.rows.push_back({series, std::to_string(tally.passed), std::to_string(tally.failed + tally.refused),
                          std::to_string(tally.skipped),
                          tally.worst_share ? fmt::format("{:.2f}", *tally.worst_share) : "", tally.flag_counts()});
  }
  return table;
}

std::string counts_text(const Tally& tally) {
  return fmt::format("{} passed, {} failed, {} skipped{}", tally.passed, tally.failed + tally.refused, tally.skipped,
                     tally.flagged.empty() ? "" : "; flagged: " + markup_escaped(tally.flag_counts()));
}

class Page {
 public:
  Page(const std::vector<Recording>& recordings, double threshold_pct)
      : recordings_(recordings), entries_(entries_of(recordings)) {
    for (const Recording& recording : recordings) warnings_.insert(recording.incompleteness());
    warnings_.erase("");
    is_partial_ = !warnings_.empty();
    compare_with_baseline(threshold_pct);
  }

  std::string html() const {
    std::string warnings, more_warnings;
    size_t count = 0;
    for (const std::string& warning : warnings_)
      (++count <= 3 ? warnings : more_warnings) += "<p class=warning>" + markup_escaped(warning) + "\n";
    return kHead + verdict() + worst() + warnings + folded("More warnings", more_warnings) + "<h2>Operators</h2>\n" +
           operators() + sources() + "</html>\n";
  }

 private:
  void compare_with_baseline(double threshold_pct) {
    if (recordings_.size() < 2) return;
    try {
      comparison_ = compare_runs(recordings_, threshold_pct);
      warnings_.insert(comparison_->warnings.begin(), comparison_->warnings.end());
    } catch (const InputError& error) {
      warnings_.insert(std::string("The runs were not compared. ") + error.what());
      is_partial_ = true;
    }
  }

  // A baseline's failures are history.
  bool is_current(const Entry& entry) const { return !comparison_ || entry.recording > 0; }

  Results current(const Entries& entries) const {
    Results results;
    for (const Entry& entry : entries) {
      if (is_current(entry)) results.push_back(entry.result);
    }
    return results;
  }

  std::string verdict() const {
    const Tally tally = tally_of(current(entries_));
    const bool failed = tally.failed + tally.refused > 0 || (comparison_ && comparison_->failed());
    std::string word = comparison_ ? "No regression" : "Passed";
    if (is_partial_) word = "Incomplete";
    const bool is_empty = !tally.checked_something();
    if (is_empty) word = "Nothing was checked";
    std::string account = counts_text(tally);
    if (comparison_) {
      account = fmt::format("Against {}: {}; threshold {:g}%", markup_escaped(recordings_.front().name()),
                            comparison_->counts(), comparison_->threshold_pct);
      if (!comparison_->changes.empty() && comparison_->changes.front().verdict == GateVerdict::slower)
        account += fmt::format(". The worst is {:.0f}% slower", comparison_->changes.front().change_pct.value_or(0));
    }
    const char* style = is_partial_ || is_empty ? "open" : "good";
    return fmt::format("<h1 class={}>{}<small>{}</small></h1>\n", failed ? "bad" : style, failed ? "FAILED" : word,
                       account);
  }

  std::string worst() const {
    std::vector<Change> notable;
    if (comparison_) std::ranges::copy_if(comparison_->changes, std::back_inserter(notable), &Change::is_notable);
    std::erase_if(notable, [](const Change& change) { return change.verdict == GateVerdict::wrong; });
    Table changes = table_of(notable);
    changes.headings = {"verdict",    "operator", "case",      "type",     "implementation",
                        "before, µs", "now, µs",  "change, %", "noise, %", "reason"};
    Results failures = current(entries_);
    std::erase_if(failures, [](const Result& result) { return !result.failed(); });
    return titled("<h2>Wrong results</h2>", shortened(table_of({"op", "case", "dtype", "impl", "detail"}, failures))) +
           titled("<h2>Worst changes</h2>", shortened(changes));
  }

  std::string operator_summary(const std::string& op, const Entries& entries) const {
    const Results results = current(entries);
    const Tally tally = tally_of(results);
    std::string text = tally.failed + tally.refused > 0 ? "<em>" + counts_text(tally) + "</em>" : counts_text(tally);
    if (comparison_) {
      Comparison own = *comparison_;
      std::erase_if(own.changes, [&](const Change& change) { return change.subject.op != op || !change.is_notable(); });
      if (own.failed()) return "<em>" + own.counts() + "</em>";
      if (!own.changes.empty()) text += "; " + own.counts();
    }
    std::map<std::string, double> best_by_case;
    for (const Result& result : results) {
      const Figure share = result.share_of_limit();
      if (!share) continue;
      double& best = best_by_case[result.label + '\n' + result.dtype];
      best = std::max(best, *share);
    }
    if (best_by_case.empty()) return text;
    std::set<double> shares;
    for (const auto& [label, best] : best_by_case) shares.insert(best);
    return fmt::format("{}; the fastest reach {:.0f}% to {:.0f}% of the roofline", text, *shares.begin(),
                       *shares.rbegin());
  }

  std::string operators() const {
    std::vector<std::string> ops;
    std::map<std::string, Entries> by_op;
    for (const Entry& entry : entries_) {
      if (!by_op.contains(entry.result.op)) ops.push_back(entry.result.op);
      by_op[entry.result.op].push_back(entry);
    }
    std::string html;
    for (const std::string& op : ops) {
      const Entries& entries = by_op[op];
      const auto listed = [&](auto keep) {
        return format_html(table_of({"case", "dtype", "impl", "detail"}, results_where(entries, keep)));
      };
      html += fmt::format("<details class=op><summary><b>{}</b> {}</summary>\n",
                          markup_escaped(op.empty() ? "unreadable input" : op), operator_summary(op, entries)) +
              roofline_chart(op, entries) + throughput_chart(op, entries) + sweep_chart(op, entries) +
              titled("<h3>Times</h3>", format_html(times_table(entries))) +
              titled("<h3>Checks</h3>", format_html(checks_table(entries))) +
              folded("Failures", listed([](const Result& result) { return result.failed(); })) +
              folded("Skipped", listed([](const Result& result) { return result.outcome == Outcome::skipped; })) +
              "</details>\n";
    }
    return html;
  }

  std::string sources() const {
    std::set<std::string> lines;
    for (const Entry& entry : entries_) {
      const Result& result = entry.result;
      if (result.device.empty()) continue;
      lines.insert(fmt::format("{}: {}{}", recordings_[entry.recording].name(), result.device,
                               result.commit.empty() ? "" : ", commit " + result.commit));
    }
    std::string items;
    for (const std::string& line : lines) items += "<li>" + markup_escaped(line);
    return items.empty() ? "" : "<h2>Sources</h2>\n<ul>" + items + "</ul>\n";
  }

  const std::vector<Recording>& recordings_;
  Entries entries_;
  std::optional<Comparison> comparison_;
  std::set<std::string> warnings_;
  bool is_partial_ = false;
};

}  // namespace

std::string format_page(const std::vector<Recording>& recordings, double threshold_pct) {
  return Page(recordings, threshold_pct).html();
}

}  // namespace warpgauge::harness
