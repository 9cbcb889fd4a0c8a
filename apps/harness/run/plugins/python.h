// The conversation with the Python process that hosts the program. Requests and answers are JSON.
#pragma once

#include <nlohmann/json.hpp>

#include "harness/model/case.h"
#include "harness/run/plugins.h"

namespace warpgauge::harness::python {

using Json = nlohmann::json;

// Names the files that a worker loads before its first request.
void use(const PythonHost& host, const Sources& sources, const std::vector<std::string>& built_in_names);
void load();

// These throw Declined, InputError for a fault of a declaration or its functions, and WrongResult for a kernel's.
Json ask(
    const Json& request, const std::function<void()>& progress = [] {});
// The short way for a kernel's call that has been staged.
void run(uintptr_t call);
// For the parent process, where nothing of the user's may run. Refuses with the place of the fault.
Json ask_in_worker(const Json& request);
// Imports in this process what each worker would take seconds to.
void preload();

// With a null stream they are in host memory.
Json buffers_of(const Views& views, void* stream = nullptr);
Json sizes_of(const Case& problem);
Json parameters_of(const Case& problem);
// FILE:LINE
std::string place_of(const Json& declaration);

}  // namespace warpgauge::harness::python
