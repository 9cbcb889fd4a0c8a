#include "harness/base/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <numeric>
#include <utility>

namespace warpgauge::harness {
namespace {

size_t edit_distance(const std::string& from, const std::string& to) {
  std::vector<size_t> costs(to.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const char letter : from) {
    size_t diagonal = costs[0]++;
    for (size_t j = 1; j <= to.size(); ++j) {
      const size_t best = std::min({costs[j] + 1, costs[j - 1] + 1, diagonal + (letter == to[j - 1] ? 0 : 1)});
      diagonal = std::exchange(costs[j], best);
    }
  }
  return costs.back();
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
  std::string clean;
  for (size_t at = 0; at < text.size();) {
    const auto lead = static_cast<unsigned char>(text[at]);
    const size_t length = lead < 0x80 ? 1 : std::countl_one(lead);
    bool valid = (lead >= 0x20 && lead < 0x7f) || (lead >= 0xc2 && lead <= 0xf4 && at + length <= text.size());
    for (size_t i = 1; valid && i < length; ++i) valid = (text[at + i] & 0xc0) == 0x80;
    clean += valid ? text.substr(at, length) : "?";
    at += valid ? length : 1;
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

}  // namespace warpgauge::harness
