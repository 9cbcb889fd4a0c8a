// dq, dk, dv, dg (tokens, width) = weighted sums over the selected partitions, and de through the softmax.
//
// A block owns a token and walks only the set bits of its masks, so unselected gradients are never read. Each warp
// keeps its own share of the router's gradient in shared memory, which needs no atomics. For the narrowest
// rows a block is one warp, whose subwarps own a token each.
#include "sse/shared.cuh"

namespace warpgauge {
namespace sse {
namespace {

template <class Chunk>
struct Total {
  float of[Chunk::kSize] = {};

  __device__ void add(const Chunk& chunk, float weight = 1) {
#pragma unroll
    for (int i = 0; i < Chunk::kSize; ++i) of[i] += weight * chunk[i];
  }
  __device__ Chunk rounded() const {
    return Chunk::from([&](int i) { return of[i]; });
  }
};

template <class Chunk>
__device__ float dot(const Chunk& one, const Chunk& other) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < Chunk::kSize; ++i) sum += one[i] * other[i];
  return sum;
}

constexpr int kMostPrefetched = 3;  // Partitions of a token. More would push each other out of L2.

// A block waits for DRAM once for its masks and once for each selected partition. Only very wide rows have enough bytes
// in flight to hide that, so one subwarp brings a later token's rows into L2, and the masks of a still later one.
template <class T, int kLanes>
__device__ void prefetch_ahead(const SseBackward& p, int64_t token, int ahead) {
  const int lane = Subwarp<kLanes>::lane();
  const int partitions = p.shape.partitions;
  const int router_bytes = p.shape.fp32_router ? 4 : sizeof(T);
  const int64_t later = token + ahead, latest = later + ahead;
  for (int n = lane; n < partitions && latest < p.shape.tokens; n += kLanes) {
    const int64_t at = latest * partitions + n;
    prefetch(p.mask_r + at), prefetch(p.mask_w + at);
    prefetch(static_cast<const char*>(p.e_out) + at * router_bytes);
  }
  const bool exists = later < p.shape.tokens;
  const auto prefetch_row = [](const void* from, int64_t row, int64_t width) {
    if (width > 0) prefetch_bulk(static_cast<const T*>(from) + row * width, width * sizeof(T));
  };
  if (exists && lane < 2) prefetch_row(lane == 0 ? p.q : p.k, later, key_width(p.shape));
  for (int first = 0, room = kMostPrefetched; first < partitions; first += kLanes) {
    const int64_t row = later * partitions + first + lane;
    const bool has_row = exists && first + lane < partitions;
    const bool reads = has_row && p.mask_r[row] != 0, writes = has_row && p.mask_w[row] != 0;
    const unsigned selected = Subwarp<kLanes>::own_votes(reads || writes);
    const bool fits = __popc(selected & ((1U << lane) - 1)) < room;
    room -= __popc(selected);
    if (fits && reads) prefetch_row(p.dq_out, row, key_width(p.shape));
    if (!fits || !writes) continue;
    prefetch_row(p.dk_out, row, key_width(p.shape));
    prefetch_row(p.dv_out, row, value_width(p.shape));
    prefetch_row(p.dg_out, row, gate_width(p.shape));
  }
}

// The bound leaves room in the registers for 24 warps on a multiprocessor, or 32 with the smaller totals of fp32.
template <class T, class Chunk, int kLanes>
__global__ void __launch_bounds__((sizeof(T) == 4 ? 32 : 24) * kWarp) backward_kernel(const SseBackward p, int ahead) {
  using Lanes = Subwarp<kLanes>;
  constexpr bool kNarrow = kLanes < kWarp;
  const int partitions = p.shape.partitions;
  // A subwarp that is left over repeats the last token.
  const int64_t token =
      kNarrow ? min(int64_t{blockIdx.x} * Lanes::kPerWarp + Lanes::in_warp(), p.shape.tokens - 1) : blockIdx.x;
  const unsigned thread = kNarrow ? Lanes::lane() : threadIdx.x;
  const unsigned threads = kNarrow ? kLanes : blockDim.x;
  const int64_t keys = key_width(p.shape);
  const int64_t values = value_width(p.shape);
  const int64_t gates = gate_width(p.shape);
  float* shares = dynamic_shared<float>();  // (subwarps, partitions)
  for (int n = Lanes::lane(); n < partitions; n += kLanes) shares[Lanes::in_block() * partitions + n] = 0;
  await_previous_kernel();
  // Or the block would wait for it at its very end.
  if (thread == 0)
    prefetch(static_cast<const char*>(p.de_out) + token * partitions * (p.shape.fp32_router ? 4 : sizeof(T)));
  if (ahead > 0 && warp_id() == 0) prefetch_ahead<T, kLanes>(p, token, ahead);

  for (int64_t first_col = 0; first_col < max(keys, values); first_col += threads * Chunk::kSize) {
    const int64_t col = first_col + thread * Chunk::kSize;
    const auto load = [&](const void* from, int64_t row, int64_t width, bool wanted) {
      return wanted && col < width ? Chunk::load(static_cast<const T*>(from) + row * width + col) : Chunk{};
    };
    const Chunk q = load(p.q, token, keys, true), k = load(p.k, token, keys, true);
    Total<Chunk> dq, dk, dv, dg;
    for (int first = 0; first < partitions; first += kLanes) {
      const int64_t first_row = token * partitions + first;
      const bool exists = first + Lanes::lane() < partitions;
      const float my_probability = exists ? load_router<T>(p.shape, p.e_out, first_row + Lanes::lane()) : 0;
      const int my_reader = exists ? p.mask_r[first_row + Lanes::lane()] : 0;
      const int my_writer = exists ? p.mask_w[first_row + Lanes::lane()] : 0;
      const unsigned readers = Lanes::own_votes(my_reader != 0);
      const unsigned writers = Lanes::own_votes(my_writer != 0);
      for (unsigned left = readers | writers; Lanes::any_in_warp(left != 0); left &= left - 1) {
        // A subwarp that has finished idles on a partition past its own.
        const int n = kNarrow && left == 0 ? kLanes : __ffs(left) - 1;
        const bool reads = (readers >> n & 1) != 0;
        const bool writes = (writers >> n & 1) != 0;
        const Chunk dq_out = load(p.dq_out, first_row + n, keys, reads),
                    dk_out = load(p.dk_out, first_row + n, keys, writes);
        const Chunk dv_out = load(p.dv_out, first_row + n, values, writes),
                    dg_out = load(p.dg_out, first_row + n, gates, writes);
        const float probability = __shfl_sync(kAllLanes, my_probability, n, kLanes);
        dq.add(dq_out, reads ? probability : 0);
        dk.add(dk_out, writes ? probability : 0);
        dv.add(dv_out);
        dg.add(dg_out);
        const float share = lanes_sum((reads ? dot(dq_out, q) : 0) + (writes ? dot(dk_out, k) : 0), kLanes);
        if (Lanes::lane() == n) shares[Lanes::in_block() * partitions + first + n] += share;
      }
    }
    const auto store = [&](void* to, int64_t width, const Total<Chunk>& total) {
      if (col < width) total.rounded().store(static_cast<T*>(to) + token * width + col);
    };
    store(p.dq, keys, dq);
    store(p.dk, keys, dk);
    store(p.dv, values, dv);
    store(p.dg, gates, dg);
  }

  __syncthreads();
  if (warp_id() != 0) return;
  write_router_gradient<T, kLanes>(p, token, [&](int n) {
    if (kNarrow) return shares[Lanes::in_block() * partitions + n];
    float sum = 0;
    for (int warp = 0; warp < blockDim.x / kWarp; ++warp) sum += shares[warp * partitions + n];
    return sum;
  });
}

}  // namespace
}  // namespace sse

Status sse_backward(const SseBackward& p, Stream stream) {
  if (const Status status = sse::check_shape(p.shape); !status.ok()) return status;
  if (p.shape.tokens == 0) return nothing_to_do();
  if (!all_present(p.e_out, p.mask_w, p.mask_r, p.de_out, p.de) ||
      (sse::key_width(p.shape) > 0 && !all_present(p.q, p.k, p.dq_out, p.dk_out, p.dq, p.dk)) ||
      (sse::gate_width(p.shape) > 0 && !all_present(p.dg_out, p.dg)) ||
      (sse::value_width(p.shape) > 0 && !all_present(p.dv_out, p.dv))) {
    return invalid("a tensor is null");
  }
  return sse::with_plan(p, [&]<class T, class Chunk>(T, Chunk, const sse::Plan& plan) {
    auto kernel = sse::backward_kernel<T, Chunk, kWarp>;
    if (plan.lanes == kWarp / 2) kernel = sse::backward_kernel<T, Chunk, kWarp / 2>;
    if (plan.lanes == kWarp / 4) kernel = sse::backward_kernel<T, Chunk, kWarp / 4>;
    if (plan.lanes == kWarp / 8) kernel = sse::backward_kernel<T, Chunk, kWarp / 8>;
    return launch(plan.status.detail, kernel, plan.grid, stream, p, plan.ahead);
  });
}

}  // namespace warpgauge
