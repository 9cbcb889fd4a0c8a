// The `python3` on the path, running inside this process. It is found at run time, so the program does not need it.
#pragma once

#include <nlohmann/json.hpp>

#include "harness/model/case.h"

namespace warpgauge::harness::python {

using Json = nlohmann::json;

// Refuses if there is no usable Python. It may start the program again, so it comes before any other work.
void locate();

// Starts Python on first use. Any thread may ask. Throws Declined, or std::runtime_error with the traceback.
Json ask(const Json& request);
// The short way for a kernel's call that has been staged.
void run(uintptr_t call);

// The plug-in files of this run, which each process loads once.
using Files = std::vector<std::string>;
void load(const Files& files);

Json buffer_of(const View& view);
// A request with the case's sizes and parameters.
Json request_about(const char* action, const Case& problem);

// The text of a module of apps/python, which the build has put into the program.
const char* source_of(const std::string& module);

}  // namespace warpgauge::harness::python
