#include "harness/report/csv.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>
#include <regex>
#include <set>

#include "harness/base/errors.h"
#include "harness/base/text.h"

namespace warpgauge::harness {
namespace {

constexpr uintmax_t kLargestReport = 256 << 20;
constexpr size_t kLongestNumber = 40;
const std::vector<std::string> kRequiredColumns{"op", "case", "dtype", "impl", "status"};
const std::set<std::string> kNumericColumns{"time_us",         "noise_pct", "gb_per_s",         "tflop_per_s",
                                            "pct_of_ceiling",  "vs_naive",  "vs_cublas",        "error",
                                            "tolerance_share", "bytes",     "ceiling_gb_per_s", "workspace_bytes"};

struct Record {
  size_t line = 1;
  std::vector<std::string> cells{""};
  bool unclosed_quote = false;
};

bool needs_apostrophe(const std::string& text) {
  const size_t first = text.find_first_not_of(" \t\r\n'");
  return first != std::string::npos && std::string_view("=+-@").find(text[first]) != std::string::npos;
}

std::string format_cell(std::string text) {
  if (needs_apostrophe(text)) text.insert(0, "'");
  if (text.find_first_of(",;\t\"\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

std::vector<Record> split(const std::string& text, char delimiter) {
  std::vector<Record> records(1);
  size_t line = 1;
  bool quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    const char next = at + 1 < text.size() ? text[at + 1] : '\0';
    std::string& cell = records.back().cells.back();
    const bool ends_line = letter == '\n' || (letter == '\r' && next != '\n');
    line += ends_line ? 1 : 0;
    if (quoted && letter == '"' && next == '"')
      cell += text[at++];
    else if (letter == '"' && (quoted || trimmed(cell).empty()))
      quoted = !quoted;
    else if (!quoted && letter == delimiter)
      records.back().cells.emplace_back();
    else if (!quoted && ends_line)
      records.push_back({line});
    else if (quoted || letter != '\r')
      cell += letter;
  }
  records.back().unclosed_quote = quoted;
  return records;
}

// A decimal comma becomes a point. Digit grouping is refused, as 1,234 has two readings.
std::string plain_number(const std::string& column, const std::string& cell, size_t line) {
  std::string text = cell;
  if (text.ends_with('%') && column.find("pct") != std::string::npos) text.pop_back();
  std::ranges::replace(text, ',', '.');
  const std::optional<double> value = parse_number(text);
  if (!value || *value < 0 || (!std::isfinite(*value) && column != "error" && column != "tolerance_share")) {
    refuse("line {}: {} is '{}', which is not a plain number of zero or more (thousands separators are not read)", line,
           column, cell);
  }
  return trimmed(text);
}

// Refuses a file in which commas group thousands, which shows in other numbers having decimal points.
void require_one_decimal_mark(const Rows& rows) {
  static const std::regex grouped(R"([1-9]\d{0,2},\d{3})");
  std::string suspect;
  bool points = false;
  for (const Row& row : rows) {
    for (const std::string& column : kNumericColumns) {
      const std::string cell = row.get(column);
      points = points || cell.find('.') != std::string::npos;
      if (cell.size() < kLongestNumber && std::regex_match(cell, grouped))
        suspect = fmt::format("line {}: {} is '{}'", row.get("line"), column, cell);
    }
  }
  if (points && !suspect.empty())
    refuse("{}, but other numbers use a decimal point; remove the thousands separators", suspect);
}

Row to_row(const Record& record, const std::vector<std::string>& columns) {
  if (record.unclosed_quote) refuse("line {}: a quote is never closed; the file may be cut short", record.line);
  const auto named = static_cast<size_t>(
      std::find_if(columns.rbegin(), columns.rend(), [](const auto& name) { return !name.empty(); }).base() -
      columns.begin());
  Row row;
  for (size_t at = 0; at < std::max(named, record.cells.size()); ++at) {
    const std::string cell = at < record.cells.size() ? trimmed(record.cells[at]) : "";
    if (at >= record.cells.size() || (at >= columns.size() && !cell.empty())) {
      refuse("line {} has {} cells but the header has {}", record.line, record.cells.size(), named);
    }
    if (at < named && !columns[at].empty())
      row[columns[at]] = cell.starts_with('\'') && needs_apostrophe(cell) ? cell.substr(1) : cell;
  }
  row["line"] = std::to_string(record.line);
  row["status"] = normalised_name(row["status"]);
  if (!std::set<std::string>{kPass, kFail, kSkipped, kBadInput}.contains(row["status"])) {
    refuse("line {}: status is '{}', not pass, fail or skipped", record.line, row["status"]);
  }
  return row;
}

Report to_report(const std::vector<Record>& records, size_t header, const std::vector<std::string>& columns) {
  Report report;
  for (const std::string& column : columns) {
    if (std::ranges::count(report.columns, column) > 0) refuse("the column {} appears twice", column);
    if (!column.empty()) report.columns.push_back(column);
  }
  for (size_t at = header + 1; at < records.size(); ++at) {
    const auto& cells = records[at].cells;
    const bool blank = std::ranges::all_of(cells, [](const auto& cell) { return trimmed(cell).empty(); });
    if (!blank && cells != records[header].cells) report.rows.push_back(to_row(records[at], columns));
  }
  require_one_decimal_mark(report.rows);
  for (Row& row : report.rows) {
    for (auto& [column, cell] : row) {
      if (kNumericColumns.contains(column) && !cell.empty())
        cell = plain_number(column, cell, std::stoul(row.at("line")));
    }
  }
  return report;
}

}  // namespace

std::string format_csv(const Report& report) {
  std::string text;
  const auto add_line = [&](const auto& cell_of) {
    for (const std::string& column : report.columns)
      text += format_cell(cell_of(column)) + (&column == &report.columns.back() ? '\n' : ',');
  };
  add_line([](const std::string& column) { return column; });
  for (const Row& row : report.rows) add_line([&](const std::string& column) { return row.get(column); });
  return text;
}

Report parse_csv(std::string text) {
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  if (text.starts_with("PK\x03\x04") || text.starts_with("\xd0\xcf\x11\xe0"))
    refuse("this is a workbook or an archive; save it as CSV");
  if (text.find('\0') != std::string::npos) refuse("this is UTF-16 or binary data; save it as CSV UTF-8");
  if (trimmed(text).empty()) refuse("the file is empty");
  std::vector<std::string> fewest_missing = kRequiredColumns;
  for (const char delimiter : {',', ';', '\t', '|'}) {
    const std::vector<Record> records = split(text, delimiter);
    for (size_t header = 0; header < std::min<size_t>(records.size(), 50); ++header) {
      std::vector<std::string> columns;
      for (const std::string& cell : records[header].cells) columns.push_back(normalised_name(cell));
      std::vector<std::string> missing = kRequiredColumns;
      std::erase_if(missing, [&](const std::string& name) { return std::ranges::count(columns, name) > 0; });
      if (missing.empty()) return to_report(records, header, columns);
      if (missing.size() < fewest_missing.size()) fewest_missing = missing;
    }
  }
  refuse("no header line has the column{} {}", fewest_missing.size() > 1 ? "s" : "", fmt::join(fewest_missing, ", "));
}

Report read_csv(const std::filesystem::path& path) {
  try {
    if (std::filesystem::is_directory(path)) refuse("it is a folder");
    std::ifstream file(path, std::ios::binary);
    if (!file) refuse("cannot open it: {}", std::strerror(errno));
    std::string text;
    for (char block[1 << 16]; file.read(block, sizeof block).gcount() > 0;) {
      if (text.append(block, file.gcount()).size() > kLargestReport) refuse("it is larger than the limit of 256 MB");
    }
    return parse_csv(std::move(text));
  } catch (const InputError& error) {
    refuse("{}: {}", path.string(), error.what());
  }
}

Report merged(Report earlier, const Report& fresh) {
  for (const std::string& column : fresh.columns) {
    if (std::ranges::count(earlier.columns, column) == 0) earlier.columns.push_back(column);
  }
  std::map<std::string, size_t> positions;
  for (size_t at = 0; at < earlier.rows.size(); ++at) positions[earlier.rows[at].key()] = at;
  for (const Row& row : fresh.rows) {
    const auto found = positions.find(row.key());
    if (found == positions.end())
      earlier.rows.push_back(row);
    else if (row.get("status") != kSkipped)
      earlier.rows[found->second] = row;  // A skip is no rerun.
  }
  return earlier;
}

}  // namespace warpgauge::harness
