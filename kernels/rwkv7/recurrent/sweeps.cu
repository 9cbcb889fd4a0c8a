// The serial part of the backward pass. Half of the blocks take the state forwards, and half take its gradient G back:
//   G += r do^T;  dv = G^T k;  dsa = G^T b;  G <- diag(exp(w)) G + a dsa^T
#include "rwkv7/recurrent/columns.cuh"

namespace warpgauge::rwkv7::recurrent {
namespace {

// Each direction as a forward call: going back, v is do, o is dv, and each end's state is the other's gradient.
struct Sweeps {
  Rwkv7Forward forth, back;
  float scale;
  Traces traces;
  unsigned column_tiles;
  bool aligned;
};

template <class T, class L, bool kBack, bool kComputes, bool kMoves>
__device__ void sweep(const Sweeps& sweeps) {
  using Columns = typename L::Columns;
  const Rwkv7Forward& p = kBack ? sweeps.back : sweeps.forth;
  const Rwkv7Inputs& in = p.in;
  const Traces& traces = sweeps.traces;
  auto& shared = *dynamic_shared<typename L::Shared>();
  const unsigned own = blockIdx.x / 2 / sweeps.column_tiles;
  const Head head = traces.head_of(in, own / traces.heads, own % traces.heads);
  const int first_col = blockIdx.x / 2 % sweeps.column_tiles * L::kColumns;
  const int64_t state_size = in.key_dim * in.value_dim;
  const int tiles = max(head.length - 1, 0) / L::kTokens + 1;
  const auto first_step = [&](int tile) { return (kBack && tile < tiles ? tiles - 1 - tile : tile) * L::kTokens; };

  Patch<L> patch{};
  Prefetch<T, L> next;
  if (kMoves) next.load(in, head, first_step(0), first_col, sweeps.aligned);
  if (kComputes && in.initial_state != nullptr) {
    const float* from = in.initial_state + head.index * state_size;
    patch.for_each(in, first_col, [&](float& element, int at) { element = from[at]; });
  }
  if (kMoves) {
    next.publish(in, shared.tokens[0]);
    next.load(in, head, first_step(1), first_col, sweeps.aligned);
  }
  barrier_wait<L::kBlock>(1);

  for (int tile = 0; tile < tiles; ++tile) {
    const int step = first_step(tile), side = tile % 2;
    if (kMoves) {
      next.publish(in, shared.tokens[side ^ 1]);
      next.load(in, head, first_step(tile + 2), first_col, sweeps.aligned);
    }
    if (kComputes) {
      if (tile > 0 &&
          (kBack ? (step + L::kTokens) % kSegment == 0 : p.checkpoints.data != nullptr && step % kSegment == 0)) {
        float* to = kBack ? traces.gradient(in, head, step)
                          : static_cast<float*>(p.checkpoints.data) + head.checkpoint(step, kSegment) * state_size;
        patch.checkpoint(in, first_col, to);
      }
      const int count = min(L::kTokens, head.length - step), col = first_col + patch.column();
      float* const lines = (kBack ? traces.dsa : traces.sa) + traces.line(head, step) + col;
      const bool traces_columns = patch.key_lane() == 0 && col < in.value_dim;
      for_each_token<L>(count, kBack, [&](int token) {
        auto& dv = *reinterpret_cast<Columns*>(&shared.partial_o[side][token][patch.key_lane()][patch.column()]);
        const Columns traced = kBack ? patch.retreat(shared.tokens[side][token], sweeps.scale, dv)
                                     : patch.advance(shared.tokens[side][token]);
        if (traces_columns) *reinterpret_cast<Columns*>(lines + int64_t{token} * traces.heads * traces.width) = traced;
      });
    }
    barrier_wait<L::kBlock>(1);
    if (kMoves && kBack) write_outputs<T, L>(p, head, step, first_col, shared.partial_o[side], sweeps.aligned);
  }
  if (kComputes && kBack && p.final_state != nullptr)
    patch.store(in, first_col, p.final_state + head.index * state_size);
}

template <class T, class L, bool kBack>
__device__ void sweep_in_role(const Sweeps& sweeps) {
  if (threadIdx.x < L::kThreads)
    sweep<T, L, kBack, true, !L::kHasHelpers>(sweeps);
  else if constexpr (L::kHasHelpers)
    sweep<T, L, kBack, false, true>(sweeps);
}

template <class T, class L>
__global__ void __launch_bounds__(L::kBlock) sweeps_kernel(const __grid_constant__ Sweeps sweeps) {
  if (blockIdx.x % 2 == 0)
    sweep_in_role<T, L, true>(sweeps);
  else
    sweep_in_role<T, L, false>(sweeps);
}

}  // namespace

Status launch_sweeps(const Rwkv7Backward& args, bool saved, const Traces& traces, RecurrentLayout layout,
                     Stream stream) {
  const Rwkv7Inputs& in = args.in;
  Sweeps sweeps{.forth = {.in = in, .checkpoints = saved ? Workspace{} : args.checkpoints},
                .back = {.in = in, .o = args.dv, .final_state = args.dinitial_state},
                .scale = in.scale,
                .traces = traces};
  sweeps.forth.in.r = in.k;  // States do not depend on r, so it need not come from memory.
  sweeps.back.in.v = args.d_o;
  sweeps.back.in.initial_state = args.dfinal_state;
  sweeps.back.in.scale = 1;
  sweeps.aligned = moves_quads(sweeps.forth) && moves_quads(sweeps.back);
  return with_layout(in, layout, [&]<class T, class L>(T, L) {
    sweeps.column_tiles = ceil_div(in.value_dim, L::kColumns);
    return launch("recurrent", sweeps_kernel<T, L>,
                  {2 * in.sequences * traces.heads * sweeps.column_tiles, L::kBlock, sizeof(typename L::Shared)},
                  stream, sweeps);
  });
}

}  // namespace warpgauge::rwkv7::recurrent
