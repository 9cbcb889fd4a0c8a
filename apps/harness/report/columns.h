// The one table that ties a result's fields to the names and the text of a report's columns.
#pragma once

#include <span>
#include <variant>

#include "harness/report/result.h"

namespace warpgauge::harness {

struct NumberField {
  Figure Result::*member;
  const char* format;
  bool may_be_negative = false;
  bool may_be_infinite = false;
};

struct Column {
  enum class Verbs { both, bench };
  std::string_view name;
  std::variant<std::string Result::*, NumberField, Outcome Result::*, Flags Result::*, std::optional<Shard> Result::*,
               std::optional<Bound> Result::*>
      field;
  Verbs verbs = Verbs::both;
  bool may_be_users = false;  // Earlier reports may have a column of this name that is the user's own.

  const NumberField* number() const { return std::get_if<NumberField>(&field); }
  std::string text(const Result& result) const;
  // Refuses text that the column cannot hold. Numbers have a decimal point.
  void parse(const std::string& text, Result& result) const;
};

std::span<const Column> all_columns();
// Null for a heading that is the user's own.
const Column* find_column(const std::string& heading);
const Column& column(const std::string& name);
// The columns that bench, or else validate, writes.
std::vector<std::string> column_names(bool timed);

std::string name_of(Outcome outcome);
std::vector<std::string> names_of(const Flags& flags);
// Reads "I/N" and "I of N".
std::optional<Shard> parse_shard(const std::string& text);

}  // namespace warpgauge::harness
