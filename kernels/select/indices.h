// Chosen columns in memory.
#pragma once

#include "select/plan.h"

namespace warpgauge::select {

// Of either type, or none.
struct Indices {
  const int16_t* narrow;
  const int32_t* wide;

  WARPGAUGE_HOST_DEVICE bool exist() const { return narrow != nullptr || wide != nullptr; }
  WARPGAUGE_HOST_DEVICE int operator[](int64_t at) const { return narrow != nullptr ? narrow[at] : wide[at]; }

  Status check(int cols) const {
    if (narrow != nullptr && wide != nullptr) return invalid("give int16 or int32 indices, not both");
    return narrow != nullptr && cols > INT16_MAX ? invalid("more than 32767 columns need int32 indices") : Status{};
  }
};

}  // namespace warpgauge::select
