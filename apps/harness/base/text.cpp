#include "harness/base/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <numeric>
#include <sstream>
#include <utility>

namespace warpgauge::harness {
namespace {

// Exchanging two neighbouring letters counts as one edit.
size_t edit_distance(const std::string& from, const std::string& to) {
  std::vector<size_t> costs(to.size() + 1), last(costs), before_last(costs);
  std::iota(costs.begin(), costs.end(), 0);
  for (size_t i = 1; i <= from.size(); ++i) {
    before_last = std::exchange(last, costs);
    costs[0] = i;
    for (size_t j = 1; j <= to.size(); ++j) {
      costs[j] = std::min({last[j] + 1, costs[j - 1] + 1, last[j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
        costs[j] = std::min(costs[j], before_last[j - 2] + 1);
    }
  }
  return costs.back();
}

std::string bare_name(const std::string& text) {
  std::string name = normalised_name(text);
  std::erase(name, '_');
  return name;
}

}  // namespace

std::string trimmed(const std::string& text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  return first == std::string::npos ? "" : text.substr(first, text.find_last_not_of(" \t\r\n") - first + 1);
}

std::string normalised_name(const std::string& text) {
  std::string name = trimmed(text);
  for (char& letter : name) {
    letter = letter == '-' || letter == ' ' ? '_' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return name;
}

std::optional<double> parse_number(const std::string& text) {
  const std::string digits = trimmed(text);
  const char* end = digits.data() + digits.size();
  double value = 0;
  const auto result = std::from_chars(digits.data() + (digits.starts_with('+') ? 1 : 0), end, value);
  if (result.ec != std::errc{} || result.ptr != end) return std::nullopt;
  return value;
}

bool is_near_miss(const std::string& written, const std::string& meant, size_t shortest_typo) {
  const std::string one = bare_name(written), other = bare_name(meant);
  if (one == other) return true;
  if (other.size() < shortest_typo) return false;
  const auto common = static_cast<size_t>(std::ranges::mismatch(one, other).in1 - one.begin());
  return (common >= 4 && common + 1 >= other.size() && one.size() <= other.size() + 3) ||
         edit_distance(one, other) <= (other.size() >= 8 ? 2 : 1);
}

std::string suggest(const std::string& name, const std::vector<std::string>& known) {
  const auto nearest =
      std::ranges::min_element(known, {}, [&](const auto& other) { return edit_distance(name, other); });
  if (nearest != known.end() && edit_distance(name, *nearest) <= 2) return fmt::format("; did you mean {}?", *nearest);
  return fmt::format("; choose from {}", fmt::join(known, ", "));
}

std::string shell_quoted(const std::string& word) {
  const auto plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("_./,=-").find(static_cast<char>(letter)) != std::string::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return quoted + "'";
}

std::string printable(const std::string& text) {
  using nlohmann::json;
  std::string clean = json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace));
  std::ranges::replace_if(
      clean, [](unsigned char letter) { return letter < 0x20 || letter == 0x7f; }, '?');
  for (const std::string_view barred : {"\uFFFE", "\uFFFF"}) {
    for (size_t at = clean.find(barred); at != std::string::npos; at = clean.find(barred, at))
      clean.replace(at, barred.size(), "?");
  }
  return clean;
}

std::string markup_escaped(const std::string& text) {
  std::string escaped;
  for (const char letter : printable(text)) {
    const bool special = std::string_view("&<>\"'").find(letter) != std::string::npos;
    escaped += special ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return escaped;
}

std::string printable_lines(const std::string& text) {
  std::istringstream lines(text);
  std::string clean;
  for (std::string line; std::getline(lines, line);) clean += (clean.empty() ? "" : "\n    ") + printable(line);
  return clean;
}

}  // namespace warpgauge::harness
