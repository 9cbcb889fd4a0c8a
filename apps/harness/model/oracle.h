// The side of a case that lives in a plug-in: it solves and judges the case, and may draw its inputs.
#pragma once

#include <functional>

#include "harness/device/backend.h"
#include "harness/model/allowances.h"

namespace warpgauge::harness {

// Names one set of a case's inputs. All differ, so that no answer to one is of use for another.
enum class Draw : uint64_t { own = 0, second = 1 };

// A miss that may be chance is judged again together with so many other draws.
inline constexpr int kRetrialDraws = 15;

// Whole tensors in a backend's memory, on which all work has finished.
struct Evidence {
  Backend* backend = nullptr;
  Draw draw = Draw::own;
  Views inputs, outputs;
  Allowances allow;
  const std::map<std::string, Packed>* stored = nullptr;  // A fixture's outputs.
  std::optional<int> retrials_left;  // Set for the further draws of a retrial. The last gives the verdict on all.
};

// All that is reported of one comparison, over all outputs.
struct Verdict {
  double relative_error = 0;
  double tolerance_share = 0;  // Above 1 fails.
  double bias = 0;
  bool biased = false;
  std::string mismatch;  // Empty if all outputs pass.
  bool may_be_chance = false;
  std::string undecided;  // Why the case can tell nothing, if so.

  bool passes() const { return mismatch.empty(); }
  void include(const Verdict& other);
};

// The last two are for a fixture's own inputs.
struct Verdicts {
  Verdict own;     // The outputs against the reference.
  Verdict stored;  // The stored outputs against the reference.
  Verdict mutual;  // The outputs against the stored ones.
};

class Oracle {
 public:
  struct Work {
    double flops = 0;
    double bytes = 0;
    bool uses_tf32 = false;
  };
  // On the implementation that was judged last.
  struct Remarks {
    std::string checked;
    std::string vacuity;                // Why a pass shows nothing, if so.
    std::optional<bool> problem_check;  // Whether the problem's own checker accepts it.
    std::string dispute;                // Why that checker and the verdict differ, if they do.
  };

  virtual ~Oracle() = default;
  // Only for operators with an example.
  virtual void draw(Backend& backend, const Views& inputs, Draw draw) = 0;
  // In host memory.
  virtual void solve(const Views& inputs, const Views& outputs) = 0;
  virtual Verdicts hold(const Evidence& evidence, std::optional<double> tolerance,
                        const std::function<void()>& progress) = 0;
  virtual Remarks remarks(bool passed) = 0;
  virtual Work work() = 0;
};

}  // namespace warpgauge::harness
