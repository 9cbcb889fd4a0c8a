// The matrices of fragments.cuh in shared memory.
#pragma once

#include "common/tiles/fragments.cuh"

namespace warpgauge::tiles {

// A right operand wants its quarters in another order of registers. Loading them so saves moves.
enum class Side { left, right };
enum class Turn { none, transposed };

// A tile lies in panels of 16 rows by 128 bytes. Within a row, the number of each 16-byte piece is XORed with the
// row's, which spreads a column over all banks. Padding would too, but an asynchronous copy of a line that straddles
// two rows of banks takes 2.6 times as long.
inline constexpr int kPanelPitch = 128, kPanelBytes = kSquareSide * kPanelPitch;

__device__ inline unsigned piece_offset(unsigned row, unsigned piece) {
  return row * kPanelPitch + 16 * (piece % 8 ^ row % 8) + piece / 8 * kPanelBytes;
}
// So many rows and pieces further on. They must have no bit in common with the offset's own row and piece.
__device__ inline int moved(int offset, unsigned rows, unsigned pieces) {
  return (offset ^ 16 * (rows % 8 ^ pieces % 8)) + static_cast<int>(rows * kPanelPitch + pieces / 8 * kPanelBytes);
}

// Where this lane's row starts in the first square of a tile or in a block, in bytes, for both orders of the quarters.
struct Lanes {
  int in_tile[2], in_block[2];

  __device__ Lanes() {
#pragma unroll
    for (int crossed = 0; crossed < 2; ++crossed) {
      const int lower = lane_id() >> (3 + crossed) & 1, right = lane_id() >> (4 - crossed) & 1;
      in_tile[crossed] = pinned(of_tile(lane_id(), crossed));
      in_block[crossed] = pinned((lower + 2 * right) * 128 + lane_id() % 8 * 16);
    }
  }

  __device__ static int of_tile(unsigned lane, int crossed) {
    return piece_offset(8 * (lane >> (3 + crossed) & 1) + lane % 8, lane >> (4 - crossed) & 1);
  }
};

template <Side kSide, Turn kTurn>
inline constexpr int kCrossed = (kSide == Side::right) != (kTurn == Turn::transposed) ? 1 : 0;

template <int kParts, Side kSide, Turn kTurn>
__device__ Operand<kParts> load_operand(const char* row, int part_bytes) {
  Operand<kParts> operand;
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    const uint4 words = load_matrices<kTurn == Turn::transposed>(row + part * part_bytes);
    operand.words[part][0] = words.x;
    operand.words[part][kSide == Side::left ? 1 : 2] = words.y;
    operand.words[part][kSide == Side::left ? 2 : 1] = words.z;
    operand.words[part][3] = words.w;
  }
  return operand;
}

// Sixteen tokens by kCols channels of 16 bits.
template <int kCols, int kParts>
struct alignas(kPanelPitch) Tile {
  char bytes[kParts][2 * kSquareSide * kCols];

  template <Side kSide, Turn kTurn = Turn::none, int kLoaded = kParts>
  __device__ Operand<kLoaded> load(const Lanes& lanes, unsigned first_col) const {
    return load_operand<kLoaded, kSide, kTurn>(
        bytes[0] + moved(lanes.in_tile[kCrossed<kSide, kTurn>], 0, first_col / 8), sizeof bytes[0]);
  }

  template <Turn kTurn = Turn::none, int kStored>
  __device__ void store(const Lanes& lanes, unsigned first_col, const Operand<kStored>& square) {
    constexpr int kOrder = kCrossed<Side::left, kTurn>;
#pragma unroll
    for (int part = 0; part < kStored; ++part) {
      const auto row = [&](int offset) { return bytes[part] + moved(offset, 0, first_col / 8); };
      store_matrices<kTurn == Turn::transposed>(square.words[part], row(lanes.in_tile[kOrder]),
                                                [&](unsigned lane) { return row(Lanes::of_tile(lane, kOrder)); });
    }
  }

  // Channels 2 lane and 2 lane + 1 from `first_col` on, for four tokens.
  __device__ uint4 load_pairs(int first_token, int first_col) const {
    return load_matrices(bytes[0] + pairs_row(lane_id(), first_token, first_col));
  }

  // What `load_pairs` loads.
  __device__ void store_pairs(int first_token, int first_col, const Operand<kParts>& pairs) {
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      const auto row_of = [&](unsigned lane) { return bytes[part] + pairs_row(lane, first_token, first_col); };
      store_matrices(pairs.words[part], row_of(lane_id()), row_of);
    }
  }

  // In a tile of half as many fp32 channels.
  __device__ float2 floats_at(unsigned token, unsigned col) const {
    return *reinterpret_cast<const float2*>(bytes[0] + piece_offset(token, col / 4) + col % 4 * 4);
  }

 private:
  __device__ static int pairs_row(unsigned lane, unsigned first_token, unsigned first_col) {
    return moved(piece_offset(lane / 8, lane % 8), first_token, first_col / 64 * 8);
  }
};

// One square, quarter by quarter.
template <int kParts>
struct alignas(16) Block {
  uint32_t words[kParts][4][kWarp];

  template <Side kSide, Turn kTurn = Turn::none>
  __device__ Operand<kParts> load(const Lanes& lanes) const {
    return load_operand<kParts, kSide, kTurn>(
        reinterpret_cast<const char*>(words) + lanes.in_block[kCrossed<kSide, kTurn>], sizeof words[0]);
  }

  __device__ void store(const Lanes& lanes, const Operand<kParts>& operand) {
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      char* const first = reinterpret_cast<char*>(words[part]);
      store_matrices(operand.words[part], first + lanes.in_block[0], [&](unsigned lane) { return first + 16 * lane; });
    }
  }
};

}  // namespace warpgauge::tiles
