// Holds outputs against the reference and against a fixture's stored outputs, part by part on all cores.
#pragma once

#include <mutex>

#include "harness/check/buffers.h"
#include "harness/check/solution.h"

namespace warpgauge::harness {

struct Sampling {
  int64_t parts = 0;  // Zero for all.
  uint64_t seed = 0;
};

// One judge serves all implementations of a case, and solves a small case only once for them.
class Judge {
 public:
  // `progress` is called now and then, from any thread but never from two at once.
  Judge(
      const Case& problem, std::optional<double> tolerance, std::function<void()> progress = [] {});

  Verdicts hold(const Evidence& evidence, Sampling sampling = {});
  // Whether a sample of this many parts leaves any out.
  bool would_sample(int64_t parts) const {
    return parts > 0 && !problem_.oracle && !is_small() && parts < partition_.count();
  }
  bool is_small() const;
  std::optional<double> tolerance() const { return tolerance_; }

 private:
  // `unrounded` is the stored outputs against the reference on float64 inputs.
  enum class Pairing { own, stored, unrounded, mutual };
  using Ledger = std::map<std::pair<Pairing, std::string>, Findings>;
  class Hearing;

  Ledger hold_parts(const Evidence& evidence, const std::vector<int64_t>& parts, const Ledger& earlier);
  std::vector<int64_t> choose_parts(Sampling sampling) const;

  const Case& problem_;
  const Partition partition_;
  std::optional<double> tolerance_;
  std::function<void()> progress_;
  std::mutex mutex_;
  std::multimap<std::tuple<Backend*, Draw, int64_t, std::string>, std::shared_ptr<Solution>> solved_;
};

}  // namespace warpgauge::harness
