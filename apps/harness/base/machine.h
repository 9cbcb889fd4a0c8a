// The memory and the cores that this process may use.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace warpgauge::harness {

// This machine's memory, or this container's if that is less.
double usable_memory();
void require_memory(double bytes, const std::string& what);

int usable_cores();
// Calls `body` for each index below `count`, on up to `threads` threads. Rethrows the first exception.
void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& body);

}  // namespace warpgauge::harness
