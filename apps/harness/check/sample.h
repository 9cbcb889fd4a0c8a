// The parts of a case that are held against the reference: all of a small one, a few slices of a large one.
#pragma once

#include "harness/device/backend.h"
#include "harness/model/implementation.h"

namespace warpgauge::harness {

struct Sample {
  Case part;  // A case of its own, with every input given.
  Numbers origin;

  Shape origin_of(const TensorSpec& spec) const;
  Tensor read(Backend& backend, const TensorSpec& spec, View whole) const;
};

std::vector<Sample> take_samples(Backend& backend, const Call& call);

}  // namespace warpgauge::harness
