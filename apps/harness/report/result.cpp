#include "harness/report/result.h"

#include <algorithm>
#include <iterator>
#include <sstream>

#include "harness/base/text.h"
#include "harness/report/columns.h"

namespace warpgauge::harness {

std::string Result::key() const {
  std::istringstream words(label);
  std::string joined = op + '\n' + dtype + '\n' + impl + '\n';
  for (const std::string& word : std::multiset<std::string>(std::istream_iterator<std::string>(words), {}))
    joined += word + ' ';
  return joined;
}

std::string Result::title() const { return trimmed(op + ' ' + label + ' ' + dtype + ' ' + impl); }

void Tally::add(const Result& result) {
  passed += result.outcome == Outcome::pass ? 1 : 0;
  failed += result.outcome == Outcome::fail ? 1 : 0;
  skipped += result.outcome == Outcome::skipped ? 1 : 0;
  refused += result.outcome == Outcome::refused ? 1 : 0;
  vacuous += result.outcome == Outcome::pass && result.flags.has(Flag::vacuous) ? 1 : 0;
  worst_share = std::max(worst_share, result.tolerance_share);
  Flags notable = result.flags;
  notable.known.erase(Flag::swept);
  for (const std::string& flag : names_of(notable)) ++flagged[flag];
}

std::string Tally::flag_counts() const {
  std::string text;
  for (const auto& [flag, count] : flagged) text += (text.empty() ? "" : ", ") + std::to_string(count) + ' ' + flag;
  return text;
}

Tally tally_of(const Results& results) {
  Tally tally;
  for (const Result& result : results) tally.add(result);
  return tally;
}

}  // namespace warpgauge::harness
