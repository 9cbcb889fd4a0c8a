#include "cli/environment.h"

#include <unistd.h>

#include <string_view>

namespace warpgauge::cli {
namespace {

void replace_first_letter(char** variables, std::string_view prefix, char letter) {
  for (; *variables != nullptr; ++variables) {
    if (std::string_view(*variables).starts_with(prefix)) **variables = letter;
  }
}

// V is the library's verbosity.
void hide(int /*argc*/, char** /*argv*/, char** variables) {
  replace_first_letter(variables, "BENCHMARK_", '\1');
  replace_first_letter(variables, "V=", '\1');
}

// Runs before the initialisers of any library.
__attribute__((section(".preinit_array"), used)) void (*const kHide)(int, char**, char**) = hide;

}  // namespace

void restore_environment() {
  replace_first_letter(environ, "\1ENCHMARK_", 'B');
  replace_first_letter(environ, "\1=", 'V');
}

}  // namespace warpgauge::cli
