// Takes the place of the library's header of this name.
#pragma once

#include "common/tiles/ptx.cuh"

namespace warpgauge::rwkv7::chunked {

inline void retire(tiles::Signal& signal) { signal.retire(); }
inline bool any_of_block(bool vote) { return emulator::sync_block(vote); }

}  // namespace warpgauge::rwkv7::chunked
