// Takes the place of the library's header of this name.
#pragma once

#include <cstdint>

namespace warpgauge::select {

template <class Value>
void add_if_below(uint32_t& sum, uint32_t amount, Value value, Value limit) {
  sum += value < limit ? amount : 0;
}

}  // namespace warpgauge::select
