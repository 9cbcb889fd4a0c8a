#include "harness/report/columns.h"

#include <fmt/ranges.h>

#include <algorithm>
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
    {"shard", &Result::shard, Column::Verbs::both, true},
    {"first_call_s", NumberField{&Result::first_call_s, "{:.3f}"}, kBench},
    {"pct_of_roofline", NumberField{&Result::pct_of_roofline, "{:.1f}"}, kBench, true},
    {"bound", &Result::bound, kBench, true},
    {"ceiling_tflop_per_s", NumberField{&Result::ceiling_tflop_per_s, "{:.4g}"}, kBench, true},
    {"vs_pytorch", NumberField{&Result::vs_pytorch, "{:.3g}"}, kBench, true},
    {"problem_check", &Result::problem_check},
};

template <class Value>
using Words = std::vector<std::pair<Value, std::string_view>>;

const Words<Outcome> kOutcomes{
    {Outcome::pass, "pass"}, {Outcome::fail, "fail"}, {Outcome::skipped, "skipped"}, {Outcome::refused, "error"}};
const Words<Bound> kBounds{{Bound::memory, "memory"}, {Bound::compute, "compute"}, {Bound::launch, "launch"}};
const Words<Flag> kFlags{{Flag::above_ceiling, "above_ceiling"},
                         {Flag::fits_in_l2, "fits_in_l2"},
                         {Flag::throttled, "throttled"},
                         {Flag::partial, "partial"},
                         {Flag::sampled, "sampled"},
                         {Flag::biased, "biased"},
                         {Flag::swept, "swept"},
                         {Flag::vacuous, "vacuous"},
                         {Flag::disputed, "disputed"}};

template <class Value>
std::string word_for(const Words<Value>& words, Value value) {
  return std::string(std::ranges::find(words, value, &Words<Value>::value_type::first)->second);
}

template <class Value>
std::optional<Value> meaning_of(const Words<Value>& words, const std::string& word) {
  const auto found = std::ranges::find(words, word, &Words<Value>::value_type::second);
  return found == words.end() ? std::nullopt : std::optional(found->first);
}

std::string text_of(const Result& result, std::string Result::*member) { return result.*member; }
std::string text_of(const Result& result, Outcome Result::*member) { return name_of(result.*member); }

std::string text_of(const Result& result, Flags Result::*member) {
  return fmt::format("{}", fmt::join(names_of(result.*member), "; "));
}

std::string text_of(const Result& result, std::optional<Bound> Result::*member) {
  const std::optional<Bound>& bound = result.*member;
  return bound ? word_for(kBounds, *bound) : "";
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
  const std::optional<Outcome> outcome = meaning_of(kOutcomes, normalised_name(text));
  if (!outcome) return "pass, fail or skipped";
  result.*member = *outcome;
  return nullptr;
}

const char* store(const std::string& text, Result& result, std::optional<Bound> Result::*member) {
  result.*member = meaning_of(kBounds, text);
  return text.empty() || result.*member ? nullptr : "memory, compute or launch";
}

const char* store(const std::string& text, Result& result, Flags Result::*member) {
  std::istringstream words(text);
  for (std::string word; std::getline(words, word, ';');) {
    if (const std::optional<Flag> flag = meaning_of(kFlags, trimmed(word)))
      (result.*member).set(*flag);
    else if (!trimmed(word).empty())
      (result.*member).foreign.push_back(trimmed(word));
  }
  return nullptr;
}

const char* store(const std::string& text, Result& result, std::optional<Shard> Result::*member) {
  result.*member = parse_shard(text);
  return text.empty() || result.*member ? nullptr : "I of N";
}

const char* store(const std::string& text, Result& result, const NumberField& field) {
  if (text.empty()) return nullptr;
  const Figure value = parse_number(text);
  if (value && (*value >= 0 || field.may_be_negative || std::isnan(*value)) &&
      (std::isfinite(*value) || field.may_be_infinite)) {
    result.*field.member = value;
    return nullptr;
  }
  return field.may_be_negative ? "a plain number"
                               : "a plain number of zero or more (thousands separators are not read)";
}

}  // namespace

std::string Column::text(const Result& result) const {
  return std::visit([&](const auto& member) { return text_of(result, member); }, field);
}

void Column::parse(const std::string& text, Result& result) const {
  const char* expected = std::visit([&](const auto& member) { return store(text, result, member); }, field);
  if (expected == nullptr) return;
  if (!may_be_users) refuse("{} is '{}', not {}", name, text, expected);
  result.own_cells[std::string(name)] = text;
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
  if (!timed) names.insert(std::ranges::find(names, "shard") + 1, "flags");
  return names;
}

std::string name_of(Outcome outcome) {
  return word_for(kOutcomes, outcome == Outcome::refused ? Outcome::fail : outcome);
}

std::vector<std::string> names_of(const Flags& flags) {
  std::vector<std::string> names;
  names.reserve(flags.known.size() + flags.foreign.size());
  for (const Flag flag : flags.known) names.push_back(word_for(kFlags, flag));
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
