// Google Benchmark reads BENCHMARK_* variables before main begins. They would change or crash a run, so they are hidden
// from it until then.
#pragma once

namespace warpgauge::cli {

// Brings the variables back, for plug-ins that read them.
void restore_environment();

}  // namespace warpgauge::cli
