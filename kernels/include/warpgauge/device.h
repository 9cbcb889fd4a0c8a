#pragma once

#include "warpgauge/common.h"

namespace warpgauge {

// While one of these lives, in any thread, the bits of a row or sequence depend on nothing else in its call. Small
// batches get slower. Workspace sizes may change with it, and checkpoints do not.
class BatchInvariance {
 public:
  BatchInvariance();
  BatchInvariance(const BatchInvariance&) = delete;
  BatchInvariance& operator=(const BatchInvariance&) = delete;
  ~BatchInvariance();
};

// From now on, the whole process chooses kernels as for a GPU of this architecture, such as "sm_86", as far as the real
// GPU allows. Null undoes it. This is for tests: sizes of workspaces and checkpoints may change with it.
Status plan_as_device(const char* architecture);

// The name of an architecture that plan_as_device takes, or null past the last.
const char* known_architecture(int index);

}  // namespace warpgauge
