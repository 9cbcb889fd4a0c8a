#include "harness/report/csv.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <regex>

#include "harness/base/errors.h"
#include "harness/base/text.h"
#include "harness/report/columns.h"

namespace warpgauge::harness {
namespace {

constexpr uintmax_t kLargestReport = 256 << 20;
constexpr size_t kLongestNumber = 40;
const std::vector<std::string> kRequiredColumns{"op", "case", "dtype", "impl", "status"};

struct Record {
  size_t line = 1;
  std::vector<std::string> cells{""};
  bool unclosed_quote = false;
};

// What R and spreadsheets write for an empty cell.
bool means_empty(const std::string& text) { return text == "NA" || text == "#N/A"; }

// Stands for the heading of a column that has none. No trimmed text can be mistaken for it.
std::string stand_in_heading(size_t place) { return "\n" + std::to_string(place); }
bool is_stand_in(const std::string& heading) { return heading.starts_with('\n'); }

bool is_blank(const Record& record) {
  return std::ranges::all_of(record.cells, [](const auto& cell) { return trimmed(cell).empty(); });
}

bool needs_apostrophe(const std::string& text) {
  const size_t first = text.find_first_not_of(" \t\r\n'");
  return first != std::string::npos &&
         (std::string_view("=+-@").find(text[first]) != std::string::npos || means_empty(text.substr(first)));
}

std::string quoted_if_needed(const std::string& text) {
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

std::string cell_of(const Result& result, const std::string& heading) {
  if (result.own_cells.contains(heading)) return result.own_cells.at(heading);
  const Column* ours = find_column(heading);
  if (ours == nullptr) return "";
  const std::string text = ours->text(result);
  return ours->number() == nullptr && needs_apostrophe(text) ? "'" + text : text;
}

struct Sheet {
  std::vector<Record> records;  // From the header on.
  std::vector<std::string> missing = kRequiredColumns;
  std::vector<Record> titles;
};

Sheet find_sheet(std::string text) {
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  Sheet best;
  for (const char delimiter : {',', ';', '\t', '|'}) {
    std::vector<Record> records = split(text, delimiter);
    for (auto header = records.begin(); header != records.end() && header - records.begin() < 50; ++header) {
      std::vector<std::string> missing = kRequiredColumns;
      for (const std::string& cell : header->cells) std::erase(missing, normalised_name(cell));
      if (missing.size() < best.missing.size()) best.missing = missing;
      if (!missing.empty()) continue;
      std::vector<Record> titles(records.begin(), header);
      records.erase(records.begin(), header);
      return {std::move(records), {}, std::move(titles)};
    }
  }
  return best;
}

class SheetReader {
 public:
  explicit SheetReader(const Record& header) {
    for (const std::string& cell : header.cells) {
      ours_.push_back(find_column(cell));
      headings_.push_back(ours_.back() == nullptr ? trimmed(cell) : std::string(ours_.back()->name));
      if (headings_.back().empty()) {
        report_.columns.push_back(headings_.back() = stand_in_heading(headings_.size()));
        continue;
      }
      if (std::ranges::count(report_.columns, headings_.back()) > 0)
        refuse("the column {} appears twice", headings_.back());
      report_.columns.push_back(headings_.back());
      named_ = headings_.size();
    }
  }

  void add(const Record& record) {
    if (record.unclosed_quote) refuse("line {}: a quote is never closed; the file may be cut short", record.line);
    const auto is_filled = [](const std::string& cell) { return !trimmed(cell).empty(); };
    if (record.cells.size() < named_ ||
        std::any_of(record.cells.begin() + std::min(std::ssize(headings_), std::ssize(record.cells)),
                    record.cells.end(), is_filled))
      refuse("line {} has {} cells but the header has {}", record.line, record.cells.size(), named_);
    Result& result = report_.results.emplace_back(Result{.line = record.line});
    for (size_t at = 0; at < std::min(headings_.size(), record.cells.size()); ++at) {
      try {
        if (ours_[at] != nullptr)
          ours_[at]->parse(plain(*ours_[at], trimmed(record.cells[at]), record.line), result);
        else if (!record.cells[at].empty())
          result.own_cells[headings_[at]] = record.cells[at];
      } catch (const InputError& error) {
        refuse("line {}: {}", record.line, error.what());
      }
    }
  }

  // Commas that group thousands show in other numbers having decimal points.
  Report finish() {
    if (has_points_ && !maybe_grouped_.empty())
      refuse("{}, but other numbers use a decimal point; remove the thousands separators", maybe_grouped_);
    std::erase_if(report_.columns, [&](const std::string& heading) {
      return is_stand_in(heading) &&
             std::ranges::none_of(report_.results, [&](const Result& row) { return row.own_cells.contains(heading); });
    });
    return std::move(report_);
  }

 private:
  // Takes off what a spreadsheet needs or adds: an apostrophe, a percent sign, a decimal comma.
  std::string plain(const Column& column, const std::string& cell, size_t line) {
    static const std::regex grouped(R"([1-9]\d{0,2},\d{3})");
    if (means_empty(cell)) return "";
    if (column.number() == nullptr) return cell.starts_with('\'') && needs_apostrophe(cell) ? cell.substr(1) : cell;
    if (column.may_be_users && cell.find_first_not_of("0123456789.,% ") != std::string::npos) return cell;
    has_points_ = has_points_ || cell.find('.') != std::string::npos;
    if (cell.size() < kLongestNumber && std::regex_match(cell, grouped))
      maybe_grouped_ = fmt::format("line {}: {} is '{}'", line, column.name, cell);
    std::string number = cell;
    if (number.ends_with('%') && column.name.find("pct") != std::string::npos) number.pop_back();
    std::ranges::replace(number, ',', '.');
    return parse_number(number) ? number : cell;
  }

  std::vector<std::string> headings_;
  std::vector<const Column*> ours_;
  size_t named_ = 0;  // Cells up to the last one with a heading.
  bool has_points_ = false;
  std::string maybe_grouped_;
  Report report_;
};

}  // namespace

std::string format_csv(const Report& report) {
  std::string text;
  const auto add_line = [&](const auto& cell) {
    for (const std::string& heading : report.columns)
      text += quoted_if_needed(cell(heading)) + (&heading == &report.columns.back() ? '\n' : ',');
  };
  for (const std::vector<std::string>& title : report.titles) {
    for (const std::string& cell : title) text += quoted_if_needed(cell) + (&cell == &title.back() ? '\n' : ',');
  }
  add_line([](const std::string& heading) { return is_stand_in(heading) ? "" : heading; });
  for (const Result& result : report.results)
    add_line([&](const std::string& heading) { return cell_of(result, heading); });
  return text;
}

Report parse_csv(std::string text) {
  if (text.starts_with("PK\x03\x04") || text.starts_with("\xd0\xcf\x11\xe0"))
    refuse("this is a workbook or an archive; save it as CSV");
  if (text.find('\0') != std::string::npos) refuse("this is UTF-16 or binary data; save it as CSV UTF-8");
  if (trimmed(text).empty()) refuse("the file is empty");
  if (text.starts_with("[\n{")) refuse("this is JSON; give the report that --csv writes");
  const Sheet sheet = find_sheet(std::move(text));
  if (!sheet.missing.empty())
    refuse("no header line has the column{} {}", sheet.missing.size() > 1 ? "s" : "", fmt::join(sheet.missing, ", "));
  SheetReader reader(sheet.records.front());
  for (const Record& record : sheet.records) {
    if (!is_blank(record) && record.cells != sheet.records.front().cells) reader.add(record);
  }
  Report report = reader.finish();
  for (const Record& title : sheet.titles) {
    // Excel's note of a delimiter would be untrue of what format_csv writes.
    if (!title.cells.front().starts_with("sep=")) report.titles.push_back(title.cells);
  }
  return report;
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

bool looks_like_report(const std::string& start) { return find_sheet(start).missing.empty(); }

}  // namespace warpgauge::harness
