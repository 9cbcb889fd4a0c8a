// Passes a case's n_rows to a kernel, on the host or on the device.
#pragma once

#include "operators/binding.h"
#include "operators/rows.h"

namespace warpgauge::operators {

// `run(call, n_rows)` returns the library's status.
template <class Run>
Runner runner_with_n_rows(const Case& problem, Run run) {
  std::shared_ptr<char> on_device;
  if (problem.axis("n_rows_on_device") != 0) {
    const auto count = static_cast<int32_t>(valid_rows(problem));
    on_device = make_device_memory(sizeof count);
    check(cudaMemcpy(on_device.get(), &count, sizeof count, cudaMemcpyHostToDevice));
    check(cudaDeviceSynchronize());
  }
  return {[=](const Call& call) {
    return kernel_of(run(call, on_device ? ValidRows{.on_device = reinterpret_cast<const int32_t*>(on_device.get())}
                                         : ValidRows{valid_rows(*call.problem)}));
  }};
}

}  // namespace warpgauge::operators
