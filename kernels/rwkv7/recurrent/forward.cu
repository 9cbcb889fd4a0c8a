// The recurrence token by token in fp32, for any K, V and type.
#include "rwkv7/recurrent/columns.cuh"

namespace warpgauge::rwkv7::recurrent {
namespace {

template <class T, class L, bool kComputes, bool kMoves>
__device__ void run(const Rwkv7Forward& p, unsigned column_tiles, bool aligned) {
  const Rwkv7Inputs& in = p.in;
  auto& shared = *dynamic_shared<typename L::Shared>();
  const Head head(in, blockIdx.x / column_tiles);
  const int first_col = blockIdx.x % column_tiles * L::kColumns;
  const int64_t state_size = in.key_dim * in.value_dim;
  const auto sync_block = [] { barrier_wait<L::kBlock>(1); };
  Patch<L> patch{};
  const HeadStates states(p, head);
  if (first_col == 0) zero_unserved_outputs<T>(p, head, states.skipped);
  if (states.skipped) return;
  Prefetch<T, L> next;
  if (kMoves) next.load(in, head, 0, first_col, aligned);
  if (kComputes) {
    states.initial.visit(
        [&](const auto* from) { patch.for_each(in, first_col, [&](float& element, int at) { element = from[at]; }); });
  }
  if (kMoves) {
    next.publish(in, shared.tokens[0]);
    next.load(in, head, L::kTokens, first_col, aligned);
  }
  sync_block();

  for (int step = 0, side = 0; step < head.length; step += L::kTokens, side ^= 1) {
    if (kMoves) {
      next.publish(in, shared.tokens[side ^ 1]);
      next.load(in, head, step + 2 * L::kTokens, first_col, aligned);
    }
    if (kComputes) {
      if (p.checkpoints.data != nullptr && step % kSegment == 0 && step > 0)
        patch.checkpoint(in, first_col,
                         static_cast<float*>(p.checkpoints.data) + head.checkpoint(step, kSegment) * state_size);
      for_each_token<L>(min(L::kTokens, head.length - step), false, [&](int token) {
        patch.advance(shared.tokens[side][token]);
        *reinterpret_cast<typename L::Columns*>(&shared.partial_o[side][token][patch.key_lane()][patch.column()]) =
            patch.project(shared.tokens[side][token].r);
      });
    }
    sync_block();
    if (kMoves && p.o != nullptr) write_outputs<T, L>(p, head, step, first_col, shared.partial_o[side], aligned);
  }
  if (kComputes) states.final.visit([&](auto* to) { patch.store(in, first_col, to); });
}

template <class T, class L>
__global__ void __launch_bounds__(L::kBlock)
    recurrent_kernel(const __grid_constant__ Rwkv7Forward p, unsigned column_tiles, bool aligned) {
  if (threadIdx.x < L::kThreads)
    run<T, L, true, !L::kHasHelpers>(p, column_tiles, aligned);
  else if constexpr (L::kHasHelpers)
    run<T, L, false, true>(p, column_tiles, aligned);
}

}  // namespace

Status launch_forward(const Rwkv7Forward& args, RecurrentLayout layout, Stream stream) {
  const Rwkv7Inputs& in = args.in;
  return with_layout(in, layout, [&]<class T, class L>(T, L) {
    const unsigned tiles = ceil_div(in.value_dim, L::kColumns);
    return launch(kRecurrentVariants[static_cast<int>(layout)].name, recurrent_kernel<T, L>,
                  {in.sequences * in.heads * tiles, L::kBlock, sizeof(typename L::Shared)}, stream, args, tiles,
                  moves_quads(args));
  });
}

}  // namespace warpgauge::rwkv7::recurrent
