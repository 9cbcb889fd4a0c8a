// The sums over the state's columns that the gradients of a segment and 64 rows are made from. With S the segment's
// first state and G its last gradient, they are three matrix products: S [do dsa], G [v sa] and [v sa]^T [do dsa].
#pragma once

#include "common/tiles/fragments.cuh"
#include "rwkv7/kernels.cuh"

namespace warpgauge::rwkv7::recurrent {

inline constexpr int kRows = 2 * kSegment;
inline constexpr int kQuadsOfATile = 4;
inline constexpr int kRowThreads = kRows * kQuadsOfATile;

// Of a token that writes to the state, with one that reads from it.
struct alignas(16) Overlap {
  float v_do, v_dsa, sa_do, sa_dsa;
};

// Rows are padded against bank conflicts.
struct Products {
  float2 of_state[kSegment][kRows + 2];     // With do and dsa.
  float2 of_gradient[kSegment][kRows + 2];  // With v and sa.
  Overlap overlaps[kSegment][kSegment];     // Only where the writer is not the later token.
  float state_by_gradient[kRows];
};

// Sixteen columns of each factor. `written` is v above sa, and `read` is do above dsa.
struct Factors {
  using Tile = Vector<float>[kQuadsOfATile][kRows + 2];
  Tile state, gradient, written, read;
};

union ProductMemory {
  Factors factors[2];
  Products products;
};

// A thread's quad of each factor, on its way from global to shared memory.
template <class T, bool kAligned>
class FactorLoader {
 public:
  __device__ FactorLoader(const Rwkv7Backward& p, const Traces& traces, const Head& head, int first_step, int first_row)
      : width_(p.in.value_dim) {
    const Rwkv7Inputs& in = p.in;
    const int step = first_step + row() % kSegment;
    const int64_t elements = in.key_dim * width_;
    const auto own_row = [&](const float* states, int64_t index) {
      const bool exists = states != nullptr && first_row + row() < in.key_dim;
      return exists ? states + index * elements + (first_row + row()) * width_ : nullptr;
    };
    has_token_ = step < head.length;
    states_ = first_step == 0
                  ? own_row(in.initial_state, head.index)
                  : own_row(static_cast<const float*>(p.checkpoints.data), head.checkpoint(first_step, kSegment));
    gradients_ = first_step + kSegment >= head.length ? own_row(p.dfinal_state, head.index)
                                                      : own_row(traces.gradient(in, head, first_step), 0);
    if (is_traced()) {
      writes_ = traces.sa + traces.line(head, step), reads_ = traces.dsa + traces.line(head, step);
    } else {
      writes_ = static_cast<const T*>(in.v) + head.row(step) * width_;
      reads_ = static_cast<const T*>(p.d_o) + head.row(step) * width_;
    }
  }

  __device__ static int row() { return threadIdx.x / kQuadsOfATile; }
  __device__ static int quad() { return threadIdx.x % kQuadsOfATile; }

  // A step is too brief to hide DRAM's latency. A row's threads ask L2 for a line each.
  __device__ void prefetch_from(int first_col) const {
    const int col = first_col + kWarp * quad();
    if (col >= width_) return;
    if (states_ != nullptr) prefetch(states_ + col);
    if (gradients_ != nullptr) prefetch(gradients_ + col);
    const int offset = col * (is_traced() ? sizeof(float) : sizeof(T));
    if (has_token_)
      prefetch(static_cast<const char*>(writes_) + offset), prefetch(static_cast<const char*>(reads_) + offset);
  }

  __device__ void load(int first_col) {
    const int col = first_col + 4 * quad();
    const int of_token = has_token_ ? width_ - col : 0;
    const auto fetch_token = [&](const void* from) {
      return is_traced() ? fetch_quad<float>(from, col, of_token, kAligned)
                         : bit_cast<Quad>(fetch_quad<T>(from, col, of_token, kAligned));
    };
    state_ = fetch_quad<float>(states_, col, states_ != nullptr ? width_ - col : 0, kAligned);
    gradient_ = fetch_quad<float>(gradients_, col, gradients_ != nullptr ? width_ - col : 0, kAligned);
    written_ = fetch_token(writes_), read_ = fetch_token(reads_);
  }

  // Returns the quad's part of rowsum(S * G).
  template <class Sums>
  __device__ float publish(Factors& to) const {
    const auto widened = [](Quad loaded) {
      return is_traced() ? loaded : Quad::from([&](int j) { return bit_cast<Vector<T>>(loaded)[j]; });
    };
    const auto put = [](Quad factor, Factors::Tile& tile) { Sums::rounded(factor).store(&tile[quad()][row()]); };
    put(state_, to.state), put(gradient_, to.gradient);
    put(widened(written_), to.written), put(widened(read_), to.read);
    return state_[0] * gradient_[0] + state_[1] * gradient_[1] + state_[2] * gradient_[2] + state_[3] * gradient_[3];
  }

 private:
  using Quad = Vector<float>;
  __device__ static bool is_traced() { return row() >= kSegment; }

  int width_;
  bool has_token_;
  const float *states_, *gradients_;  // Null for zeros.
  const void *writes_, *reads_;
  Quad state_, gradient_, written_, read_;
};

// A thread's four by four elements of each product, from every sixteenth row of the factors.
class ExactSums {
 public:
  __device__ static Vector<float> rounded(Vector<float> factor) { return factor; }

  __device__ void add(const Factors& factors) {
#pragma unroll
    for (int quad = 0; quad < kQuadsOfATile; ++quad) {
      Quad state[kEach], written[kEach];
#pragma unroll
      for (int i = 0; i < kEach; ++i)
        state[i] = Quad::load(&factors.state[quad][down(i)]), written[i] = Quad::load(&factors.written[quad][down(i)]);
#pragma unroll
      for (int j = 0; j < kEach; ++j) {
        const Quad read = Quad::load(&factors.read[quad][across(j)]);
        const Quad gradient = Quad::load(&factors.gradient[quad][across(j)]);
#pragma unroll
        for (int at = 0; at < 4 * kEach; ++at) {
          const int i = at % kEach, col = at / kEach;
          of_state_[i][j] = fmaf(state[i][col], read[col], of_state_[i][j]);
          of_gradient_[i][j] = fmaf(written[i][col], gradient[col], of_gradient_[i][j]);
          overlaps_[i][j] = fmaf(written[i][col], read[col], overlaps_[i][j]);
        }
      }
    }
  }

  __device__ void store(Products& to) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        to.of_state[across(half)][down(i)] = {of_state_[i][half], of_state_[i][half + 2]};
        to.of_gradient[down(half)][across(i)] = {of_gradient_[half][i], of_gradient_[half + 2][i]};
      }
#pragma unroll
      for (int later = half; later < 2; ++later) {
        to.overlaps[down(half)][across(later)] = {overlaps_[half][later], overlaps_[half][later + 2],
                                                  overlaps_[half + 2][later], overlaps_[half + 2][later + 2]};
      }
    }
  }

 private:
  using Quad = Vector<float>;
  static constexpr int kEach = 4, kSide = kRows / kEach;
  static_assert(kSide * kSide == kRowThreads);

  // Lanes one or two apart read the same quads, which halves the cost of a 16-byte load from shared memory.
  __device__ static int down(int i) { return i * kSide + warp_id() / 2 * 4 + lane_id() / 16 * 2 + lane_id() / 2 % 2; }
  __device__ static int across(int j) { return j * kSide + warp_id() % 2 * 8 + lane_id() / 4 % 4 * 2 + lane_id() % 2; }

  float of_state_[kEach][kEach] = {}, of_gradient_[kEach][kEach] = {}, overlaps_[kEach][kEach] = {};
};

// A warp's two squares of each product, on tensor cores in tf32. The squares are 32 tokens apart, and so pair v with sa
// and do with dsa.
class TensorSums {
 public:
  // The tensor cores drop the low 13 bits.
  __device__ static Vector<float> rounded(Vector<float> factor) {
    return Vector<float>::from(
        [&](int j) { return fmaf(__uint_as_float(factor.words[j] & 0xff800000U), 0x1p-11F, factor[j]); });
  }

  __device__ void add(const Factors& factors) {
#pragma unroll
    for (int quad = 0; quad < kQuadsOfATile; quad += 2) {
      const auto operand = [&](const Factors::Tile& tile, int first_row) {
        return bit_cast<Operand>(tiles::load_matrices(&tile[quad + lane_id() / 16][first_row + lane_id() % 16]));
      };
      const Operand state = operand(factors.state, first_row()), gradient = operand(factors.gradient, first_row());
      const Operand writer = operand(factors.written, first_row());
#pragma unroll
      for (int second = 0; second < 2; ++second) {
        const Operand read = operand(factors.read, first_token() + second * kSegment);
        const Operand written = operand(factors.written, first_token() + second * kSegment);
        tiles::multiply_words<float>(of_state_[second], state.words[0], read.words[0]);
        tiles::multiply_words<float>(of_gradient_[second], gradient.words[0], written.words[0]);
        tiles::multiply_words<float>(overlaps_[second], writer.words[0], read.words[0]);
      }
    }
  }

  __device__ void store(Products& to) const {
#pragma unroll
    for (int at = 0; at < 8; ++at) {
      const int row = first_row() + Square::row(at / 2), token = first_token() + Square::col(at / 2) + at % 2;
      const auto both = [&](const Square(&sums)[2]) {
        const float2 one = sums[0].pairs[at / 2], other = sums[1].pairs[at / 2];
        return at % 2 == 0 ? float2{one.x, other.x} : float2{one.y, other.y};
      };
      to.of_state[token][row] = both(of_state_), to.of_gradient[token][row] = both(of_gradient_);
      reinterpret_cast<float2*>(&to.overlaps[row % kSegment][token])[row / kSegment] = both(overlaps_);
    }
  }

 private:
  using Square = tiles::Square;
  using Operand = tiles::Operand<1>;

  __device__ static int first_row() { return warp_id() / 2 * tiles::kSquareSide; }
  __device__ static int first_token() { return warp_id() % 2 * tiles::kSquareSide; }

  Square of_state_[2], of_gradient_[2], overlaps_[2];
};

// The products are there after the block's next barrier.
template <class Sums, class Loader>
__device__ void make_products(Loader loader, int cols, ProductMemory& memory) {
  constexpr int kColumns = 4 * kQuadsOfATile;
  Sums sums;
  float state_by_gradient = 0;
  constexpr int kPrefetched = kWarp * kQuadsOfATile;
  loader.load(0);
  loader.prefetch_from(0);
#pragma unroll 1
  for (int first_col = 0, side = 0; first_col < cols; first_col += kColumns, side ^= 1) {
    state_by_gradient += loader.template publish<Sums>(memory.factors[side]);
    loader.load(first_col + kColumns);
    if (first_col == kPrefetched / 4) loader.prefetch_from(kPrefetched);
    __syncthreads();
    sums.add(memory.factors[side]);
  }
  __syncthreads();
  sums.store(memory.products);
  state_by_gradient = lanes_sum(state_by_gradient, kQuadsOfATile);
  if (loader.quad() == 0) memory.products.state_by_gradient[loader.row()] = state_by_gradient;
}

}  // namespace warpgauge::rwkv7::recurrent
