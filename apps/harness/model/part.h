// The reference works in doubles, so a case is cut along its independent axes into parts that fit in a core's cache.
#pragma once

#include "harness/device/backend.h"
#include "harness/model/case.h"

namespace warpgauge::harness {

// A case of its own. Its `given` and `stored` tensors are still those of the whole.
struct Part : Case {
  Numbers origin;
  Tensors values;  // The inputs.

  Shape origin_of(const TensorSpec& spec) const;
  View window_of(const TensorSpec& spec, const View& whole) const;
  void read_inputs(Backend& backend, const Views& whole);
  // What the reference and the comparison hold at once.
  double working_bytes() const;
};

class Partition {
 public:
  explicit Partition(const Case& whole);

  int64_t count() const { return count_; }
  // Without values. The first is as large as any.
  Part at(int64_t index) const;

 private:
  const Case& whole_;
  Numbers extents_;
  int64_t count_ = 1;
};

}  // namespace warpgauge::harness
