#include "harness/base/console.h"

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "harness/base/errors.h"

namespace warpgauge::harness {
namespace {

bool stdout_is_taken = false;
int stdout_error = 0;

}  // namespace

void say_text(const std::string& text) {
  if (stdout_is_taken) return warn_text(text);
  if (std::fwrite(text.data(), 1, text.size(), stdout) < text.size() || std::fflush(stdout) != 0) stdout_error = errno;
}

void warn_text(const std::string& text) { std::fwrite(text.data(), 1, text.size(), stderr); }

void leave_stdout_to_a_report() { stdout_is_taken = true; }

void require_all_said() {
  if (stdout_error != 0) refuse("cannot write to standard output: {}", std::strerror(stdout_error));
}

}  // namespace warpgauge::harness
