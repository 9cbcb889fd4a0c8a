#pragma once

#include "harness/model/operator.h"

namespace warpgauge::harness {

// The files that a command names.
struct Sources {
  std::vector<std::string> plugins, problems, solutions;
};

// How the program reaches the Python that has loaded it. `serve` answers a request through `reply`.
struct PythonHost {
  void (*serve)(const char* request, uintptr_t call, void (*reply)(void* context, const char* text),
                void* context) = nullptr;
  int (*fork)() = nullptr;
};

// Adds what shared libraries, Python files and problem files declare. Their code only ever runs in workers, so it
// cannot take the report down with it.
void load_plugins(Operators& operators, const Sources& sources, const PythonHost& host);

}  // namespace warpgauge::harness
