#include "harness/base/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <future>
#include <vector>

#include "harness/base/errors.h"

namespace warpgauge::harness {

double usable_memory() {
  static const double bytes = [] {
    const double physical = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
    double container_limit = 0;
    return std::ifstream("/sys/fs/cgroup/memory.max") >> container_limit ? std::min(physical, container_limit)
                                                                         : physical;
  }();
  return bytes;
}

void require_memory(double bytes, const std::string& what) {
  if (bytes > usable_memory()) {
    refuse("{} is too large: it needs {:.1f} GB of memory and this machine has {:.1f} GB", what, bytes / 1e9,
           usable_memory() / 1e9);
  }
}

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& body) {
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    try {
      for (int64_t index = next++; index < count; index = next++) body(index);
    } catch (...) {
      next = count;
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  while (std::ssize(helpers) + 1 < std::min<int64_t>(threads, count))
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace warpgauge::harness
