#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace warpgauge::harness {

// The user's file or command is at fault.
struct InputError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// An implementation does not serve this case.
struct Declined : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// An implementation gave a wrong answer or broke a rule of the interface.
struct WrongResult : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct OutOfBounds : WrongResult {
  using WrongResult::WrongResult;
};

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> text, Args&&... args) {
  throw InputError(fmt::format(text, std::forward<Args>(args)...));
}

}  // namespace warpgauge::harness
