// Sixteen-row matrices in shared memory and in a warp's registers, and their products in tf32.
//
// A fragment has the layout of mma's accumulator: lane 4g + t holds rows g and g + 8 of columns 8j + 2t and 8j + 2t
// + 1. The order of a product's inner index is free, so taking it as 2t, 2t + 1 on both sides lets a result serve as
// the next left operand with no shuffle.
#pragma once

#include "common/vector.cuh"
#include "common/warp.cuh"

namespace warpgauge::rwkv7 {

using Bf16 = __nv_bfloat16;

__device__ inline int lane_row() { return lane_id() / 4; }
__device__ inline int lane_col() { return lane_id() % 4 * 2; }

// Rounds to 11 significant bits, as mma would only truncate. Unlike adding to the bits, this keeps NaN.
__device__ inline float to_tf32(float value) { return fmaf(value, -8192.0F, fmaf(value, 8192.0F, value)); }

// The pitch and the skew every four rows keep both along-row and down-column operand loads free of bank conflicts.
template <int kCols>
struct alignas(16) Tile {
  static constexpr int kPitch = kCols + 8;
  float data[16 * kPitch + 16];

  __device__ static int offset(int row, int col) { return row * kPitch + (row >> 2) * 8 + col; }
  __device__ float* row(int index) { return &at(index, 0); }
  __device__ float& at(int row, int col) { return data[offset(row, col)]; }
  __device__ const float& at(int row, int col) const { return data[offset(row, col)]; }
  __device__ float2 pair(int row, int col) const { return *reinterpret_cast<const float2*>(&at(row, col)); }
  __device__ void set_pair(int row, int col, float2 pair) { *reinterpret_cast<float2*>(&at(row, col)) = pair; }
};

template <int kCols>
struct alignas(16) Bf16Tile {
  Bf16 data[16][kCols + 8];

  __device__ Bf16* row(int index) { return data[index]; }
  __device__ float at(int row, int col) const { return data[row][col]; }
  __device__ float2 pair(int row, int col) const {
    return unpack_pair<Bf16>(*reinterpret_cast<const uint32_t*>(&data[row][col]));
  }
};

template <int kCols>
struct Fragment {
  static constexpr int kPairs = kCols / 4;
  float2 pairs[kPairs] = {};

  // Where this lane's pair i starts.
  __device__ static int row(int i) { return lane_row() + i % 2 * 8; }
  __device__ static int col(int i) { return lane_col() + i / 2 * 8; }

  template <class Make>
  __device__ static Fragment from(Make pair_at) {
    Fragment fragment;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) fragment.pairs[i] = pair_at(i);
    return fragment;
  }

  template <class Source>
  __device__ static Fragment load(const Source& tile, int first_col = 0) {
    return from([&](int i) { return tile.pair(row(i), first_col + col(i)); });
  }

  template <class Source>
  __device__ static Fragment load_transposed(const Source& tile, int first_col = 0) {
    return from([&](int i) {
      return float2{tile.at(col(i), first_col + row(i)), tile.at(col(i) + 1, first_col + row(i))};
    });
  }

  __device__ void store(Tile<kCols>& tile) const {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) tile.set_pair(row(i), col(i), pairs[i]);
  }

  __device__ Fragment rounded() const {
    return from([&](int i) { return float2{to_tf32(pairs[i].x), to_tf32(pairs[i].y)}; });
  }

  // Keeps the entries at least `gap` below the diagonal. Selection, since the others may have overflowed.
  __device__ Fragment lower(int gap) const {
    return from([&](int i) {
      return float2{col(i) + gap <= row(i) ? pairs[i].x : 0, col(i) + gap < row(i) ? pairs[i].y : 0};
    });
  }

  __device__ void scale_columns(const float* factors) {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const float2 factor = *reinterpret_cast<const float2*>(factors + col(i));
      pairs[i] = {pairs[i].x * factor.x, pairs[i].y * factor.y};
    }
  }
};

using Square = Fragment<16>;

// A square in the register order of mma's left operand, so that it loads as two vectors and needs no moves.
struct alignas(16) LeftOperand {
  float data[2][160];

  // Rows r and r + 8 of a column lie side by side. The skew keeps the stores free of bank conflicts.
  __device__ static int offset(int row, int col) { return 16 * row + 8 * (row / 2) + 2 * col; }

  __device__ void store_transposed(const Square& square) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float* to = &data[half][offset(lane_col(), lane_row())];
      *reinterpret_cast<float2*>(to) = {square.pairs[half].x, square.pairs[half + 2].x};
      *reinterpret_cast<float2*>(to + 16) = {square.pairs[half].y, square.pairs[half + 2].y};
    }
  }

  __device__ Square load() const {
    Square square;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto four = Vector<float>::load(&data[half][offset(lane_row(), lane_col())]);
      square.pairs[2 * half] = {four[0], four[2]};
      square.pairs[2 * half + 1] = {four[1], four[3]};
    }
    return square;
  }
};

__device__ inline float2 operator*(float2 one, float2 other) { return {one.x * other.x, one.y * other.y}; }
__device__ inline float2 operator*(float2 pair, float factor) { return {pair.x * factor, pair.y * factor}; }
__device__ inline float2 operator+(float2 one, float2 other) { return {one.x + other.x, one.y + other.y}; }
__device__ inline float2 operator-(float2 one, float2 other) { return {one.x - other.x, one.y - other.y}; }
__device__ inline float2 to_tf32(float2 pair) { return {to_tf32(pair.x), to_tf32(pair.y)}; }

// The transpose of a 16 x 16 block of a bf16 tile, in one instruction.
template <int kCols>
__device__ Square transposed_block(const Bf16Tile<kCols>& tile, int first_col) {
  const auto address = static_cast<uint32_t>(
      __cvta_generic_to_shared(&tile.data[lane_id() % 8 + lane_id() / 16 * 8][first_col + (lane_id() & 8)]));
  uint32_t words[4];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(address)
               : "memory");
  return Square::from([&](int i) { return unpack_pair<Bf16>(words[i]); });
}

// Writes bf16 pairs, in a square's order, to rows `pitch` elements apart. Only the first `rows` exist.
// Neighbouring lanes trade a pair first, so that each store fills whole 32-byte sectors.
__device__ inline void write_words(const uint32_t (&words)[Square::kPairs], Bf16* to, int pitch, int rows) {
  const bool odd = lane_id() % 2 != 0;
  to += lane_row() * pitch + lane_col() + (odd ? 6 : 0);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const uint32_t traded = __shfl_xor_sync(kAllLanes, odd ? words[half] : words[half + 2], 1);
    if (lane_row() + 8 * half < rows)
      *reinterpret_cast<uint2*>(to + 8 * half * pitch) =
          odd ? uint2{traded, words[half + 2]} : uint2{words[half], traded};
  }
}

__device__ inline void write(const Square& square, Bf16* to, int pitch, int rows) {
  const auto word = [&](int i) { return pack_pair<Bf16>(square.pairs[i].x, square.pairs[i].y); };
  write_words({word(0), word(1), word(2), word(3)}, to, pitch, rows);
}

__device__ inline void write_transposed(const Square& square, Bf16* to, int pitch, int rows) {
  const auto word = [&](int i) {
    uint32_t packed = pack_pair<Bf16>(square.pairs[i].x, square.pairs[i].y);
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(packed));
    return packed;
  };
  write_words({word(0), word(2), word(1), word(3)}, to, pitch, rows);
}

// Eight columns of `sum` += eight columns of `left` times an 8 x 8 block, of which this lane holds `right`.
__device__ inline void mma(float2* sum, const float2* left, float2 right) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : "+f"(sum[0].x), "+f"(sum[0].y), "+f"(sum[1].x), "+f"(sum[1].y)
      : "r"(__float_as_uint(left[0].x)), "r"(__float_as_uint(left[1].x)), "r"(__float_as_uint(left[0].y)),
        "r"(__float_as_uint(left[1].y)), "r"(__float_as_uint(right.x)), "r"(__float_as_uint(right.y)));
}

// sum += left * right^T
__device__ inline void add_product_transposed(Square& sum, const Square& left, const Square& right) {
#pragma unroll
  for (int i = 0; i < Square::kPairs; ++i) mma(&sum.pairs[i % 2 * 2], &left.pairs[i / 2 * 2], right.pairs[i]);
}

// sum += left * right[:, first_col:]^T
template <int kInner, class Source>
__device__ void add_product_transposed(Square& sum, const Fragment<kInner>& left, const Source& right,
                                       int first_col = 0) {
#pragma unroll
  for (int inner = 0; inner < kInner; inner += 8) {
#pragma unroll
    for (int col = 0; col < 16; col += 8)
      mma(&sum.pairs[col / 4], &left.pairs[inner / 4], right.pair(col + lane_row(), first_col + inner + lane_col()));
  }
}

// sum += left * right[:, first_col:]
template <int kCols, class Source>
__device__ void add_product(Fragment<kCols>& sum, const Square& left, const Source& right, int first_col = 0) {
  const float* base = &right.at(lane_col(), first_col + lane_row());  // Eight rows on, the skew has grown by 16.
#pragma unroll
  for (int inner = 0; inner < 16; inner += 8) {
#pragma unroll
    for (int col = 0; col < kCols; col += 8) {
      mma(&sum.pairs[col / 4], &left.pairs[inner / 4],
          {base[inner * right.kPitch + inner * 2 + col], base[(inner + 1) * right.kPitch + inner * 2 + col]});
    }
  }
}

}  // namespace warpgauge::rwkv7
