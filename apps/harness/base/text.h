#pragma once

#include <optional>
#include <string>
#include <vector>

namespace warpgauge::harness {

std::string trimmed(const std::string& text);
// Lower case, trimmed, and with "_" for "-" and for inner spaces.
std::string normalised_name(const std::string& text);
// The whole text as a number, whatever the locale.
std::optional<double> parse_number(const std::string& text);
// Whether a name is likely another spelling of `meant`. Names shorter than `shortest_typo` may differ in case and
// punctuation only.
bool is_near_miss(const std::string& written, const std::string& meant, size_t shortest_typo = 4);
// "; did you mean X?" for a near miss, else the list of names.
std::string suggest(const std::string& name, const std::vector<std::string>& known);
std::string shell_quoted(const std::string& word);
// Safe in HTML and XML, as content or as an attribute.
std::string markup_escaped(const std::string& text);
// Replaces control characters, broken UTF-8 and whatever else XML cannot hold.
std::string printable(const std::string& text);
// The same for text such as a traceback. Later lines are indented, so that none can pass for the program's own.
std::string printable_lines(const std::string& text);

}  // namespace warpgauge::harness
