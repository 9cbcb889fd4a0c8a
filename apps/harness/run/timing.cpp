#include "harness/run/timing.h"

#include <benchmark/benchmark.h>

#include <algorithm>

namespace warpgauge::harness {
namespace {

constexpr double kRotationBytes = 200e6;
constexpr double kMostSets = 64;
constexpr double kWarmUpSeconds = 0.005;
constexpr int kCopyRepetitions = 21;
constexpr double kDeviationsPerMad = 1.4826;

class Collector final : public benchmark::BenchmarkReporter {
 public:
  std::vector<double> seconds;

  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.run_type == Run::RT_Iteration) seconds.push_back(run.real_accumulated_time);
    }
  }
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

}  // namespace

int rotating_sets(double footprint_bytes) {
  return static_cast<int>(std::min(kMostSets, std::ceil(kRotationBytes / std::max(footprint_bytes, 1.0))));
}

// A GPU's times scatter little, and making new inputs costs it many times the call.
int repetitions_for(const Backend& backend, double seconds_each) {
  if (seconds_each >= kMeasuringSeconds) return 3;
  return backend.stream() != nullptr ? 7 : static_cast<int>(std::clamp(kMeasuringSeconds / seconds_each, 7.0, 31.0));
}

Timing measure(const Backend& backend, const Replay& replay, int calls, int repetitions) {
  Collector collector;
  std::exception_ptr failure;
  const auto body = [&](benchmark::State& state) {
    while (state.KeepRunning()) {
      try {
        if (!failure) state.SetIterationTime(replay.seconds() / calls);
      } catch (...) {
        failure = std::current_exception();
      }
    }
  };
  benchmark::RegisterBenchmark("case", body)->UseManualTime()->Iterations(1)->Repetitions(repetitions);
  benchmark::RunSpecifiedBenchmarks(&collector, ".");
  benchmark::ClearRegisteredBenchmarks();
  if (failure) std::rethrow_exception(failure);

  Timing timing{.seconds = median(collector.seconds), .throttled = backend.throttled(), .timer = replay.timer};
  for (double& seconds : collector.seconds) seconds = std::abs(seconds - timing.seconds);
  if (timing.seconds > 0) timing.noise_pct = 100 * kDeviationsPerMad * median(collector.seconds) / timing.seconds;
  return timing;
}

double copy_seconds(GpuBackend& backend, GpuBackend::Copier copier, double bytes) {
  const int64_t half = std::max<int64_t>(static_cast<int64_t>(bytes / 2), 4);
  const int64_t pitch = (half + 255) / 256 * 256;
  const int sets = rotating_sets(bytes);
  const int calls = std::max(sets, 4);
  const std::shared_ptr<char> memory = backend.allocate(2 * pitch * sets);
  backend.generate(dense_view(memory.get(), Element::fp32, {pitch * sets / 2}), {}, 0);
  const auto work = [&] {
    for (int call = 0; call < calls; ++call) {
      char* from = memory.get() + 2 * pitch * (call % sets);
      backend.copy(copier, from + pitch, from, half);
    }
  };
  work();
  const Replay replay = backend.record(work, true);
  double warmed = 0;
  for (int round = 0; round < 20 && warmed < kWarmUpSeconds; ++round) warmed += replay.seconds();
  return measure(backend, replay, calls, kCopyRepetitions).seconds;
}

}  // namespace warpgauge::harness
