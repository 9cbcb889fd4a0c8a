// A chunk's tokens are the rows of a tile.
#pragma once

#include "common/tiles/ring.cuh"
#include "common/tiles/tile.cuh"
#include "rwkv7/chunked/config.h"

namespace warpgauge::rwkv7::chunked {

using namespace tiles;
static_assert(kChunk == kSquareSide);

}  // namespace warpgauge::rwkv7::chunked
