// A warp's 16 channels of a chunk, in the tensors of one width and in a tile.
#pragma once

#include "rwkv7/chunked/segment.cuh"
#include "rwkv7/chunked/tiles.cuh"

namespace warpgauge::rwkv7::chunked {

// A lane moves one 16-byte piece, and counts those in 32 bits. Two lanes fill a sector.
class Band {
 public:
  __device__ Band(int row_step, int width, int first_col)
      : first_col_(first_col),
        per_row_(width / 8U),
        in_tensor_(token() * row_step * per_row_ + piece()),
        in_tile_(piece_offset(token(), piece())),
        token_(piece() < per_row_ ? token() : kChunk) {}

  __device__ void pin() {
    first_col_ = pinned(first_col_), per_row_ = pinned(per_row_), in_tensor_ = pinned(in_tensor_);
    in_tile_ = pinned(in_tile_), token_ = pinned(token_);
  }

  __device__ int first_col() const { return first_col_; }

  template <class Tile>
  __device__ void start_copy(const void* tensor, const Chunk& chunk, Tile& to) const {
    copy_or_zero(shared_address(&to) + in_tile_, static_cast<const uint4*>(tensor) + at(chunk), token_ < chunk.count);
  }

  // A square of (channel, token) turns round in a tile whose channels the warp has finished with.
  template <class T, class Tile>
  __device__ void stage(const Square& square, const Lanes& lanes, Tile& tile) const {
    const auto word = [&](int i) { return pack_pair<T>(square.pairs[i].x, square.pairs[i].y); };
    tile.template store<Turn::transposed>(lanes, first_col_, Operand<1>{{{word(0), word(1), word(2), word(3)}}});
  }

  // What has been staged, after a barrier of the warp.
  template <class Tile>
  __device__ uint4 staged(const Tile& tile) const {
    return *reinterpret_cast<const uint4*>(tile.bytes[0] + in_tile_);
  }
  __device__ void write(void* tensor, const Chunk& chunk, uint4 piece) const {
    store_if_below(token_, chunk.count, static_cast<uint4*>(tensor) + at(chunk), piece);
  }

  template <class T, class Tile>
  __device__ void write(void* tensor, const Chunk& chunk, const Square& square, const Lanes& lanes, Tile& tile) const {
    __syncwarp();
    stage<T>(square, lanes, tile);
    __syncwarp();
    write(tensor, chunk, staged(tile));
  }

  // In fp32, eight lanes' channels fill a sector as they are.
  __device__ void write_floats(void* tensor, const Chunk& chunk, const Square& square) const {
#pragma unroll
    for (int at = 0; at < 8; ++at) {
      const unsigned channel = first_col_ + Square::row(at / 2);
      const int token = Square::col(at / 2) + at % 2;
      if (token < chunk.count && channel < 8 * per_row_)
        static_cast<float*>(tensor)[chunk.row(token) * (8 * per_row_) + channel] = element(square, at / 2, at % 2);
    }
  }

 private:
  // The four tokens of eight neighbouring lanes have their pieces in different banks.
  __device__ static unsigned token() { return (lane_id() & 6) | (lane_id() >> 3 & 1) | (lane_id() >> 1 & 8); }
  __device__ unsigned piece() const { return first_col_ / 8U + lane_id() % 2; }
  __device__ uint32_t at(const Chunk& chunk) const { return chunk.first_row * per_row_ + in_tensor_; }

  int first_col_;
  uint32_t per_row_, in_tensor_, in_tile_;
  int token_;
};

}  // namespace warpgauge::rwkv7::chunked
