#include "harness/report/json.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <nlohmann/json.hpp>

#include "harness/report/columns.h"

namespace warpgauge::harness {
namespace {

using Json = nlohmann::ordered_json;

// JSON has no infinity, and null would read as not measured.
Json number(const Figure& value) { return value ? Json(std::clamp(*value, -DBL_MAX, DBL_MAX)) : Json(); }

Json value_of(const Column& column, const Result& result) {
  if (const NumberField* field = column.number()) {
    const Figure& value = result.*field->member;
    const bool is_count = value && std::string_view(column.name).ends_with("bytes");
    return is_count ? Json(std::llround(*value)) : number(value);
  }
  if (std::holds_alternative<Flags Result::*>(column.field)) return names_of(result.flags);
  return column.text(result);
}

// One element a line, which reads and diffs well.
std::string array_text(const std::vector<Json>& elements) {
  std::string text = "[";
  for (const Json& element : elements)
    text += (text.size() > 1 ? ",\n" : "\n") + element.dump(-1, ' ', false, Json::error_handler_t::replace);
  return text + "\n]\n";
}

}  // namespace

std::string format_json(const Report& report) {
  std::vector<Json> rows;
  for (const Result& result : report.results) {
    Json& row = rows.emplace_back();
    for (const std::string& name : report.columns) row[name] = value_of(column(name), result);
  }
  return array_text(rows);
}

std::string format_json(const Comparison& comparison) {
  std::vector<Json> rows;
  for (const Change& change : comparison.changes) {
    Json& row = rows.emplace_back(Json{{"verdict", name_of(change.verdict)}, {"fails", fails(change.verdict)}});
    for (const char* name : {"op", "case", "dtype", "impl"}) row[name] = value_of(column(name), change.subject);
    row.update({{"base_us", number(change.base_us)},
                {"new_us", number(change.new_us)},
                {"change_pct", number(change.change_pct)},
                {"noise_pct", number(change.noise_pct)},
                {"reason", change.reason},
                {"flags", names_of(change.subject.flags)},
                {"warnings", change.warnings}});
  }
  return array_text(rows);
}

std::string encode_result(const Result& result) {
  Json fields = Json::array({result.outcome});
  for (const Column& column : all_columns()) {
    const std::string text = column.number() == nullptr ? column.text(result) : "";
    const Figure value = column.number() == nullptr ? std::nullopt : result.*column.number()->member;
    fields.push_back(value ? Json(*value) : Json::binary({text.begin(), text.end()}));
  }
  std::string bytes;
  Json::to_cbor(fields, bytes);
  return bytes;
}

Result decode_result(const std::string& bytes) {
  const Json fields = Json::from_cbor(bytes);
  Result result;
  size_t at = 1;
  for (const Column& column : all_columns()) {
    const Json& field = fields.at(at++);
    if (field.is_number())
      result.*std::get<NumberField>(column.field).member = field.get<double>();
    else
      column.parse({field.get_binary().begin(), field.get_binary().end()}, result);
  }
  result.outcome = fields.at(0).get<Outcome>();
  return result;
}

}  // namespace warpgauge::harness
