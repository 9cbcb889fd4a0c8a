// Summarises each segment for the backward pass, as the forward pass does for itself: it maps the gradient of its last
// state to that of its first as G -> M G + N. This needs no states, and costs about a quarter of the gradients.
#include "rwkv7/chunked/gradient.cuh"
#include "rwkv7/chunked/launch.cuh"
#include "rwkv7/chunked/producer.cuh"

namespace warpgauge::rwkv7::chunked {
namespace {

template <class S>
__device__ void carry_through(const Rwkv7Inputs& in, const void* d_o, const Segment& segment,
                              Ring<CarrySlot<S>> ring, State<S>& gradient) {
  const Lanes<S::kSize> lanes;
  for (int chunk = segment.chunks - 1; chunk >= 0; --chunk, ring.release(), ring.advance()) {
    const int exponent = gradient.exponent();
    ring.await_full();
    const CarrySlot<S>& slot = ring.slot();
    const Exponents e = slot.exponents;
    if (slot.way == Way::stepwise || slot.is_drowned_by(exponent, added_to_gradient(e)))
      carry_tokens(in, d_o, segment.cursor(chunk).chunk(), gradient);
    else
      Carry<S>(gradient, gradient_shift_for(exponent, e, gradient.shift), slot, e, slot.way == Way::steep, lanes,
               [](int, const auto&) {});
  }
}

template <class S>
__global__ void __launch_bounds__(S::kMostThreads, 1)
    carry_kernel(const __grid_constant__ Rwkv7Backward p, Sources sources, const __grid_constant__ TimeSplit split,
                 Boundaries boundaries, HeadFilter filter, int slot_count) {
  const Rwkv7Inputs& in = p.in;
  const unsigned segments = gridDim.x / 2;
  const bool finds_map = blockIdx.x >= segments;
  const Segment segment(in, split, blockIdx.x % segments);
  const bool is_taken = filter.takes(segment.head);
  // This block has no work. Its wait keeps the grid from ending before one that it overlaps.
  if (blockIdx.x == 0) await_previous_kernel();
  if (!is_taken || !segment.exists() || segment.is_first() || (finds_map && segment.is_last())) return;

  const int width = finds_map ? in.key_dim : in.value_dim;
  const int consumers = (width + kChunk - 1) / kChunk;
  auto* slots = dynamic_shared<CarrySlot<S>>();
  if (finds_map) clear_slots(slots, slot_count);
  const Ring ring(slots, slot_count, consumers);
  const int warp = uniform_warp_id();
  sources.has_values = !finds_map;
  sources.has_outliers = filter.has_outlier(segment.head);
  if (warp >= S::kBlocks)
    produce<S>(in, sources, segment, -1, ring, warp - S::kBlocks, blockDim.x / kWarp - S::kBlocks);
  if (warp >= consumers) return;

  State<S> gradient;
  if (finds_map) gradient.set_identity(in.key_dim);
  if (segment.is_last()) {
    gradient.load(StateMemory::at(p.dfinal_state, DType::fp32, segment.head.index, in.key_dim * width), in.key_dim,
                  width);
    gradient.store(boundaries.state(in, segment.index(in, split)), in.key_dim, width);
  }
  carry_through(in, finds_map ? nullptr : p.d_o, segment, ring, gradient);
  gradient.store(
      finds_map ? boundaries.map(in, segment.index(in, split)) : boundaries.state(in, segment.index(in, split, -1)),
      in.key_dim, width);
}

}  // namespace

Status launch_carry(const Rwkv7Backward& args, const Plan& plan, const Boundaries& boundaries, HeadFilter filter,
                    bool overlaps, Stream stream) {
  return with_shape(args.in.dtype, plan.config, [&]<class S>(S) {
    const Crew crew = plan.summary_crew;
    const Grid grid{.blocks = 2 * plan.split.items * plan.split.heads,
                    .threads = (S::kBlocks + crew.producers) * kWarp,
                    .shared_bytes = crew.slots * plan.config.carry_slot_bytes(),
                    .early_start = overlaps};
    return launch("carry", carry_kernel<S>, grid, stream, args, Sources(args), plan.split, boundaries, filter,
                  crew.slots);
  });
}

}  // namespace warpgauge::rwkv7::chunked
