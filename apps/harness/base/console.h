// Text for people. Printing never throws, so that a full or closed stream cannot cost a report.
#pragma once

#include <fmt/format.h>

namespace warpgauge::harness {

void say_text(const std::string& text);
void warn_text(const std::string& text);
// Sends what is said to stderr from now on, because a report goes to stdout.
void leave_stdout_to_a_report();
// Refuses if anything that was said got lost.
void require_all_said();

template <class... Args>
void say(fmt::format_string<Args...> text, Args&&... args) {
  say_text(fmt::format(text, std::forward<Args>(args)...));
}

template <class... Args>
void warn(fmt::format_string<Args...> text, Args&&... args) {
  warn_text(fmt::format(text, std::forward<Args>(args)...));
}

}  // namespace warpgauge::harness
