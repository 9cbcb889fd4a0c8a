// (tokens, width) -> (tokens, partitions, width) for q, k, v and g, weighted and masked by softmax(e).
//
// Almost all traffic is stores, which DRAM takes fastest in address order. So neighbouring warps write short,
// neighbouring stretches of one output. Each warp routes its token for itself in registers while its input is in
// flight. A trickle of reads would keep turning DRAM's bus around, so the inputs are brought into L2 in bursts, and
// the stores are marked to leave L2 first.
#include "sse/shared.cuh"

namespace warpgauge {
namespace sse {
namespace {

// The first sixteenth of a burst's tokens ask for all of the next burst.
constexpr unsigned kRowsPerAsker = 16;

template <class T, class Chunk>
__device__ void store_streaming(const Chunk& chunk, T* to) {
  if constexpr (sizeof(Chunk) == sizeof(uint4))
    __stcs(reinterpret_cast<uint4*>(to), bit_cast<uint4>(chunk));
  else
    chunk.store(to);
}

enum Tensor { kQ, kK, kV, kG, kTensors };

static_assert(kForwardWarps == kTensors, "the grid has no spare warps, unless they are split in halves");

template <int kLanes, class T>
__device__ void prefetch_next_burst(const T* input, int64_t width, unsigned token, unsigned tokens, unsigned stretch,
                                    const Split& split) {
  const unsigned position = token & (split.burst - 1);
  if (position >= split.burst / kRowsPerAsker) return;
  const int64_t share = stretch + int64_t{Subwarp<kLanes>::lane()} * split.pieces * split.groups;
  const int64_t row = int64_t{token} - position + split.burst + position * kRowsPerAsker + share;
  if (share < kRowsPerAsker && row < tokens && width > 0) prefetch_bulk(input + row * width, width * sizeof(T));
}

template <class T, class Chunk, int kChunks, int kPerLane, int kLanes = kWarp>
__global__ void __launch_bounds__(kForwardWarps* kWarp)
    forward_kernel(const __grid_constant__ SseForward p, const Split split) {
  using Lanes = Subwarp<kLanes>;
  const unsigned warp = blockIdx.x * kForwardWarps + warp_id();
  const unsigned stretch = warp % (split.pieces * split.groups);
  const unsigned rest = warp / (split.pieces * split.groups);
  const unsigned tokens = p.shape.tokens;
  const int pass = rest / tokens;
  const int64_t token = rest - pass * tokens;
  if (kLanes < kWarp && pass * Lanes::kPerWarp >= kTensors) return;
  const int tensor = pass * Lanes::kPerWarp + Lanes::in_warp();
  const unsigned group = stretch / split.pieces;
  const int64_t width = tensor < kV ? key_width(p.shape) : tensor == kV ? value_width(p.shape) : gate_width(p.shape);
  const int64_t col = (int64_t{stretch - group * split.pieces} * kChunks * kLanes + Lanes::lane()) * Chunk::kSize;
  const auto of_tensor = [&](auto* q, auto* k, auto* v, auto* g) {
    return tensor < kV ? (tensor == kQ ? q : k) : (tensor == kV ? v : g);
  };
  const T* input = static_cast<const T*>(of_tensor(p.q, p.k, p.v, p.g));
  const T* from = input + token * width + col;
  const auto for_each_chunk = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const int offset = i * kLanes * Chunk::kSize;
      if (col + offset < width) visit(i, offset);
    }
  };
  await_previous_kernel();
  Chunk chunks[kChunks];
  for_each_chunk([&](int i, int offset) { chunks[i] = Chunk::load(from + offset); });
  prefetch_next_burst<kLanes>(input, width, token, tokens, stretch, split);
  const Router<T, kPerLane> router(p, token);
  if (stretch == 0 && pass == 0) router.write(p, token);

  const int first = group * split.group_size;
  T* to = static_cast<T*>(of_tensor(p.q_out, p.k_out, p.v_out, p.g_out)) +
          (token * p.shape.partitions + first) * width + col;
#pragma unroll 1
  for (int n = first; n < min(first + split.group_size, p.shape.partitions); ++n, to += width) {
    float probability = router.probability_among(pass == 0 ? p.num_reader : p.num_writer, n);
    if (kLanes < kWarp && pass == 0 && p.num_writer != p.num_reader) {
      const float for_k = router.probability_among(p.num_writer, n);
      if (tensor == kK) probability = for_k;
    }
    if (probability < 0) {
      for_each_chunk([&](int, int offset) { store_streaming(Chunk{}, to + offset); });
    } else {
      const float weight = tensor < kV ? probability : 1;
      for_each_chunk([&](int i, int offset) {
        store_streaming(Chunk::from([&](int j) { return chunks[i][j] * weight; }), to + offset);
      });
    }
  }
}

template <class T, class Chunk, int kPerLane>
auto kernel_for(const Plan& plan) {
  if (plan.lanes == kHalfWarp) return forward_kernel<T, Chunk, 1, kPerLane, kHalfWarp>;
  if (plan.most_loads == 1) return forward_kernel<T, Chunk, 1, kPerLane>;
  return plan.most_loads == 2 ? forward_kernel<T, Chunk, 2, kPerLane> : forward_kernel<T, Chunk, 4, kPerLane>;
}

}  // namespace
}  // namespace sse

Status sse_forward(const SseForward& p, Stream stream) {
  if (const Status status = sse::check_shape(p.shape); !status.ok()) return status;
  if (p.num_writer < 0 || p.num_reader < 0) return invalid("num_writer and num_reader must not be negative");
  if (p.shape.tokens == 0) return nothing_to_do();
  if (!all_present(p.e, p.e_out, p.mask_w, p.mask_r) ||
      (sse::key_width(p.shape) > 0 && !all_present(p.q, p.k, p.q_out, p.k_out)) ||
      (sse::gate_width(p.shape) > 0 && !all_present(p.g, p.g_out)) ||
      (sse::value_width(p.shape) > 0 && !all_present(p.v, p.v_out))) {
    return invalid("a tensor is null");
  }
  return sse::with_plan(p, [&]<class T, class Chunk>(T, Chunk, const sse::Plan& plan) {
    auto kernel = sse::kernel_for<T, Chunk, kSseMostPartitions / kWarp>(plan);
    if (p.shape.partitions <= 2 * kWarp) kernel = sse::kernel_for<T, Chunk, 2>(plan);
    if (p.shape.partitions <= kWarp) kernel = sse::kernel_for<T, Chunk, 1>(plan);
    return launch(plan.status.detail, kernel, plan.grid, stream, p, plan.split);
  });
}

}  // namespace warpgauge
