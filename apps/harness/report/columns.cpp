#include "harness/report/columns.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>

#include "harness/base/errors.h"
#include "harness/base/text.h"

namespace warpgauge::harness {
namespace {

constexpr Column::Verbs kBench = Column::Verbs::bench;

// In the order in which they are written. New ones go at the end, for scripts that count columns.
constexpr Column kColumns[] = {
    {"op", &Result::op},
    {"case", &Result::label},
    {"dtype", &Result::dtype},
    {"impl", &Result::impl},
    {"status", &Result::outcome},
    {"time_us", NumberField{&Result::time_us, "{:.3f}"}, kBench},
    {"noise_pct", NumberField{&Result::noise_pct, "{:.2f}"}, kBench},
    {"gb_per_s", NumberField{&Result::gb_per_s, "{:.5g}"}, kBench},
    {"tflop_per_s", NumberField{&Result::tflop_per_s, "{:.3g}"}, kBench},
    {"pct_of_ceiling", NumberField{&Result::pct_of_ceiling, "{:.1f}"}, kBench},
    {"vs_naive", NumberField{&Result::vs_naive, "{:.3g}"}, kBench},
    {"vs_cublas", NumberField{&Result::vs_cublas, "{:.3g}"}, kBench},
    {"error", NumberField{.member = &Result::error, .format = "{:.3g}", .may_be_infinite = true}},
    {"tolerance_share", NumberField{.member = &Result::tolerance_share, .format = "{:.3g}", .may_be_infinite = true}},
    {"bytes", NumberField{&Result::bytes, "{:.0f}"}, kBench},
    {"ceiling_gb_per_s", NumberField{&Result::ceiling_gb_per_s, "{:.0f}"}, kBench},
    {"kernel", &Result::kernel},
    {"workspace_bytes", NumberField{&Result::workspace_bytes, "{:.0f}"}, kBench},
    {"timer", &Result::timer, kBench},
    {"flags", &Result::flags, kBench},
    {"device", &Result::device},
    {"commit", &Result::commit},
    {"source_hash", &Result::source_hash},
    {"detail", &Result::detail},
    {"checked", &Result::checked},
    {"bias_pct", NumberField{.member = &Result::bias_pct, .format = "{:.2g}", .may_be_negative = true}},
    {"shard", &Result::shard},
    {"first_call_s", NumberField{&Result::first_call_s, "{:.3f}"}, kBench},
};

// In the order of the enums.
constexpr std::array<std::string_view, 4> kOutcomes{"pass", "fail", "skipped", "error"};
constexpr std::array<std::string_view, 8> kFlags{"above_ceiling", "fits_in_l2", "throttled",       "partial",
                                                 "sampled",       "biased",     "ill_conditioned", "swept"};

std::string text_of(const Result& result, std::string Result::*member) { return result.*member; }
std::string text_of(const Result& result, Outcome Result::*member) { return name_of(result.*member); }

std::string text_of(const Result& result, Flags Result::*member) {
  return fmt::format("{}", fmt::join(names_of(result.*member), "; "));
}

// A spreadsheet would turn "1/4" into a date.
std::string text_of(const Result& result, std::optional<Shard> Result::*member) {
  const std::optional<Shard>& shard = result.*member;
  return shard ? fmt::format("{} of {}", shard->index, shard->count) : "";
}

std::string text_of(const Result& result, const NumberField& field) {
  const Figure& value = result.*field.member;
  if (!value) return "";
  const std::string text = fmt::format(fmt::runtime(field.format), *value);
  const bool drops_recorded_digits = result.line > 0 && parse_number(text) != value;
  return drops_recorded_digits ? fmt::format("{}", *value) : text;
}

// These return what the text should have been, or null.
const char* store(const std::string& text, Result& result, std::string Result::*member) {
  result.*member = text;
  return nullptr;
}

const char* store(const std::string& text, Result& result, Outcome Result::*member) {
  const auto* found = std::ranges::find(kOutcomes, normalised_name(text));
  if (found == kOutcomes.end()) return "pass, fail or skipped";
  result.*member = static_cast<Outcome>(found - kOutcomes.begin());
  return nullptr;
}

const char* store(const std::string& text, Result& result, Flags Result::*member) {
  std::istringstream words(text);
  for (std::string word; std::getline(words, word, ';');) {
    const auto* found = std::ranges::find(kFlags, trimmed(word));
    if (found != kFlags.end())
      (result.*member).set(static_cast<Flag>(found - kFlags.begin()));
    else if (!trimmed(word).empty())
      (result.*member).foreign.push_back(trimmed(word));
  }
  return nullptr;
}

// Earlier reports may have a column of this name that is the user's own.
const char* store(const std::string& text, Result& result, std::optional<Shard> Result::*member) {
  result.*member = parse_shard(text);
  if (!text.empty() && !(result.*member)) result.own_cells["shard"] = text;
  return nullptr;
}

const char* store(const std::string& text, Result& result, const NumberField& field) {
  if (text.empty()) return nullptr;
  const Figure value = result.*field.member = parse_number(text);
  if (value && (*value >= 0 || field.may_be_negative || std::isnan(*value)) &&
      (std::isfinite(*value) || field.may_be_infinite))
    return nullptr;
  return field.may_be_negative ? "a plain number"
                               : "a plain number of zero or more (thousands separators are not read)";
}

}  // namespace

std::string Column::text(const Result& result) const {
  return std::visit([&](const auto& member) { return text_of(result, member); }, field);
}

void Column::parse(const std::string& text, Result& result) const {
  if (const char* expected = std::visit([&](const auto& member) { return store(text, result, member); }, field))
    refuse("{} is '{}', not {}", name, text, expected);
}

std::span<const Column> all_columns() { return kColumns; }

const Column* find_column(const std::string& heading) {
  const Column* found = std::ranges::find(kColumns, normalised_name(heading), &Column::name);
  return found == std::end(kColumns) ? nullptr : found;
}

const Column& column(const std::string& name) {
  const Column* found = find_column(name);
  if (found == nullptr) throw std::logic_error("there is no column " + name);
  return *found;
}

std::vector<std::string> column_names(bool timed) {
  std::vector<std::string> names;
  for (const Column& one : kColumns) {
    if (timed || one.verbs == Column::Verbs::both) names.emplace_back(one.name);
  }
  if (!timed) names.emplace_back("flags");
  return names;
}

std::string name_of(Outcome outcome) {
  return std::string(kOutcomes.at(static_cast<size_t>(outcome == Outcome::refused ? Outcome::fail : outcome)));
}

std::vector<std::string> names_of(const Flags& flags) {
  std::vector<std::string> names;
  names.reserve(flags.known.size() + flags.foreign.size());
  for (const Flag flag : flags.known) names.emplace_back(kFlags.at(static_cast<size_t>(flag)));
  names.insert(names.end(), flags.foreign.begin(), flags.foreign.end());
  return names;
}

std::optional<Shard> parse_shard(const std::string& text) {
  for (const std::string_view separator : {"/", " of "}) {
    const size_t at = text.find(separator);
    if (at == std::string::npos) continue;
    const double index = parse_number(text.substr(0, at)).value_or(0);
    const double count = parse_number(text.substr(at + separator.size())).value_or(0);
    if (index >= 1 && index <= count && count <= 1e6 && index == std::floor(index) && count == std::floor(count))
      return Shard{static_cast<int>(index), static_cast<int>(count)};
  }
  return std::nullopt;
}

}  // namespace warpgauge::harness
