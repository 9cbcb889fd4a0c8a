// The gradients 16 tokens at a time on tensor cores, from a checkpoint of the state before each chunk.
//
// The consumer warps take each chunk in two roles. First each holds 16 value columns, as in the forward pass: it
// carries the state's gradient back (gradient.cuh), finds U again, and writes
//   dV = K dZ + lower(R K^T)^T dO + strict(A K^T)^T dX
// Then they exchange their operands, and each sums over all values for 16 key channels (key_gradients.cuh).
#include "rwkv7/chunked/key_gradients.cuh"
#include "rwkv7/chunked/launch.cuh"
#include "rwkv7/chunked/producer.cuh"
#include "rwkv7/chunked/stepwise_backward.cuh"

namespace warpgauge::rwkv7::chunked {
namespace {

template <class S>
class Consumer {
 public:
  __device__ Consumer(const Rwkv7Backward& p, const Segment& segment, Exchange<S>& exchange, State<S>& gradient)
      : p_(p),
        exchange_(exchange),
        gradient_(gradient),
        warp_(uniform_warp_id()),
        cursor_(segment.cursor(segment.chunks - 1)),
        checkpoints_(p.in, p.checkpoints.data, segment, max(segment.chunks - 1, 0)) {}

  __device__ void run(int chunks, Ring<BackwardSlot<S>> ring) {
    agree_on_exponent();
    fetch_checkpoint(chunks);
    for (; chunks > 0; --chunks, ring.release(), ring.advance(), cursor_.advance(-1)) {
      ring.await_full();
      if (ring.slot().stepwise == 0)
        take_chunk(ring.slot(), chunks - 1);
      else
        take_tokens(ring.slot(), chunks - 1);
    }
  }

 private:
  using T = typename S::T;
  using Op = Operand<S::kParts>;

  // Into this warp's blocks of the exchange, once no warp reads them any more.
  __device__ void fetch_checkpoint(int chunks_left) {
    if (chunks_left == 0) return;
    const int warps_with_values = (p_.in.value_dim + kChunk - 1) / kChunk;
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block)
      checkpoints_.start_copy(block, warp_ < warps_with_values, exchange_.state[warp_][block]);
    if (lane_id() < S::kBlocks)
      checkpoints_.start_shift_copy(min(lane_id(), warps_with_values - 1), exchange_.state_shifts[warp_][lane_id()]);
    checkpoints_.advance(-1);
  }

  __device__ Writer writer(int width) const { return {cursor_.chunk().row_step, width, warp_ * kChunk}; }
  __device__ Op checkpoint(int block) const { return checkpoints_.landed(exchange_.state[warp_][block]); }
  __device__ int own_state_shift() const { return exchange_.state_shifts[warp_][warp_]; }

  __device__ void publish_exponent() {
    const int exponent = gradient_.exponent();
    if (lane_id() == 0) exchange_.gradient_exponents[warp_] = exponent;
  }

  __device__ void agree_on_exponent() {
    publish_exponent();
    exchange_.sync();
    exponent_ = exchange_.largest_gradient_exponent();
    exchange_.sync();
  }

  __device__ void take_chunk(BackwardSlot<S>& slot, int chunks_after) {
    await_copies();
    // Sums over values need one shift in all warps.
    const Scales scales{slot.exponents,
                        __reduce_min_sync(kAllLanes, exchange_.state_shifts[warp_][lane_id() % S::kBlocks]),
                        gradient_shift_for(exponent_, slot.exponents, gradient_.shift)};
    solve_again(slot, scales);
    carry_back(slot, scales);
    if (is_gated(p_.in)) start_gate_copies(p_.in, cursor_.chunk(), warp_ * kChunk, slot);
    publish_exponent();
    exchange_.sync();
    exponent_ = exchange_.largest_gradient_exponent();
    KeyGradients<S> keys(exchange_, lanes_, warp_);
    exchange_.sync();
    commit_copies();
    fetch_checkpoint(chunks_after);
    commit_copies();
    keys.finish(p_, slot, scales, cursor_.chunk(), writer(p_.in.key_dim));
  }

  __device__ void solve_again(const BackwardSlot<S>& slot, const Scales& scales) {
    const Operand<1> v = scaled_values<T>(slot.v.template load<Side::left, Turn::transposed>(lanes_, warp_ * kChunk),
                                          kValueShift - scales.e.v);
    exchange_.v[warp_].store(v);
    Square x = product(v * power_of_two(scales.v()), slot.triangles.ak.template load<Side::right>(lanes_)) *
               kTriangleToProduct;
    const float to_common_shift = power_of_two(scales.state_shift - own_state_shift());
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block) {
      const Op state = checkpoint(block) * to_common_shift;
      __syncwarp();
      exchange_.state[warp_][block].store(state);
      add_product(x, state, slot.a.template load<Side::right>(lanes_, block * kChunk));
    }
    exchange_.u[warp_].store(
        Op::from(product(Op::from(x * kProductToSolved), slot.triangles.inverse.template load<Side::right>(lanes_))));
  }

  __device__ void carry_back(const BackwardSlot<S>& slot, const Scales& scales) {
    Square dv;
    const Carry<S> carry(gradient_, scales.gradient_shift, slot, scales.e, lanes_, [&](int block, const Op& dz) {
      add_product(dv, dz, slot.k.template load<Side::right>(lanes_, block * kChunk));
      exchange_.dz[warp_][block].store(dz);
    });
    exchange_.d_o[warp_].store(carry.d_o);
    exchange_.dx[warp_].store(carry.dx);
    Square within = product(carry.coupled_d_o, slot.triangles.rk.template load<Side::right, Turn::transposed>(lanes_));
    add_product(within, carry.coupled_dx, slot.triangles.ak.template load<Side::right, Turn::transposed>(lanes_));
    writer(p_.in.value_dim)
        .template write_transposed<T>(p_.dv, cursor_.chunk(),
                                      (dv + within * (kTriangleToProduct * kHeldToOperand)) *
                                          wide_power_of_two(scales.e.k - kGrowingShift - scales.gradient_shift));
  }

  __device__ void take_tokens(const BackwardSlot<S>& slot, int chunks_after) {
    await_copies();
    State<S> states[2];
    State<S>& start = states[0];
    start.shift = own_state_shift();
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block) start.blocks[block] = checkpoint(block).values();
    start.set_shift(0);
    gradient_.set_shift(0);
    State<S> gradient = gradient_;
    take_tokens_back(p_, cursor_.chunk(), slot, states, gradient, exchange_);
    gradient_ = gradient;
    agree_on_exponent();
    fetch_checkpoint(chunks_after);
  }

  const Rwkv7Backward& p_;
  Exchange<S>& exchange_;
  State<S>& gradient_;
  const int warp_;
  Cursor cursor_;
  Checkpoints<S> checkpoints_;
  const Lanes<S::kSize> lanes_;
  int exponent_ = 0;  // Of the largest element of the whole gradient.
};

template <class S>
__global__ void __launch_bounds__((S::kBlocks + kBackwardProducers) * kWarp, S::kSize == 64 ? 2 : 1)
    backward_kernel(const __grid_constant__ Rwkv7Backward p, const __grid_constant__ Sources sources, TimeSplit split,
                    Boundaries boundaries, int slot_count) {
  static_assert(sizeof(BackwardSlot<S>) == Config{S::kSize, S::kParts}.backward_slot_bytes());
  static_assert(sizeof(Exchange<S>) == Config{S::kSize, S::kParts}.exchange_bytes());
  const Rwkv7Inputs& in = p.in;
  const Segment segment(in, split, blockIdx.x);
  if (!segment.exists()) return;
  if (segment.is_first()) zero_padding_gradients<typename S::T>(p, segment.head);
  auto& exchange = *dynamic_shared<Exchange<S>>();
  const Ring ring(reinterpret_cast<BackwardSlot<S>*>(&exchange + 1), slot_count, S::kBlocks);
  const int warp = uniform_warp_id();
  if (warp >= S::kBlocks)
    return produce<S>(in, sources, segment, -1, ring, warp - S::kBlocks, blockDim.x / kWarp - S::kBlocks);

  const auto own = [&](const float* states) {
    return StateMemory::at(states, DType::fp32, segment.head.index, in.key_dim * in.value_dim);
  };
  State<S> gradient;
  gradient.load(segment.siblings > 1 ? boundaries.state(in, segment.index) : own(p.dfinal_state), in.key_dim,
                in.value_dim);
  Consumer<S>(p, segment, exchange, gradient).run(segment.chunks, ring);
  if (segment.is_first()) gradient.store(own(p.dinitial_state), in.key_dim, in.value_dim);
}

}  // namespace

Status launch_backward(const Rwkv7Backward& args, const Plan& plan, void* scratch, Stream stream) {
  const Boundaries boundaries(args.in, plan.split, scratch);
  if (plan.split.tokens > 0) {
    Status status = launch_carry(args, plan, boundaries, stream);
    if (status.ok()) status = launch_scan(args.in, plan.split, boundaries, Direction::backwards, stream);
    if (!status.ok()) return status;
  }
  return with_shape(plan.config, [&]<class S>(S) {
    const Grid grid{plan.split.items * args.in.heads, (S::kBlocks + plan.crew.producers) * kWarp,
                    plan.config.exchange_bytes() + plan.crew.slots * plan.config.backward_slot_bytes()};
    return launch(plan.split.tokens == 0 ? "chunked" : "chunked_split", backward_kernel<S>, grid, stream, args,
                  Sources(args.in, args.d_o), plan.split, boundaries, plan.crew.slots);
  });
}

}  // namespace warpgauge::rwkv7::chunked
