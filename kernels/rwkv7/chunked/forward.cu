// The recurrence 16 tokens at a time on tensor cores. In the terms of slot.cuh:
//   U = inverse (A S + strict(A K^T) V)
//   O = R S + lower(R B^T) U + lower(R K^T) V
//   S <- diag(exp(g_last)) (S + B^T U + K^T V)
//
// One block runs a segment of a head. Producer warps prepare chunks ahead, and each consumer warp keeps 16 columns of
// the state in its accumulators, so nothing but the inputs and o touches global memory. docs/rwkv7.md explains the
// rest.
#include "rwkv7/chunked/launch.cuh"
#include "rwkv7/chunked/producer.cuh"
#include "rwkv7/chunked/stepwise.cuh"

namespace warpgauge::rwkv7::chunked {
namespace {

// A segment maps its first state to its last as S -> M S + N. Two blocks find N and M before the outputs are made.
enum class Task { outputs, offset, map };

template <class S>
class Consumer {
 public:
  __device__ Consumer(const Rwkv7Forward& p, Task task)
      : in_(p.in),
        o_(task == Task::outputs ? p.o : nullptr),
        has_values_(task != Task::map),
        checkpoints_(p.in, task == Task::outputs ? p.checkpoints.data : nullptr) {}

  __device__ void run(const Segment& segment, Ring ring, const Slot<S>* slots) {
    for (int turn = 0; turn < segment.chunks; ++turn, ring.advance()) {
      const Chunk chunk = segment.chunk(turn);
      const Slot<S>& slot = slots[ring.slot];
      if (checkpoints_.exist()) checkpoints_.move_to(segment, turn);
      ring.await_full();
      if (slot.stepwise != 0)
        take_tokens(chunk, slot);
      else if (o_ != nullptr)
        take_chunk<true>(chunk, slot);
      else
        take_chunk<false>(chunk, slot);
      ring.release();
    }
  }

  State<S> state;

 private:
  using T = typename S::T;
  using Op = Operand<S::kParts>;

  // The state's products with A and R. They are done again in the rare chunk that finds its shift outgrown.
  template <bool kWritesO>
  __device__ void multiply_state(const Slot<S>& slot, int added_exponent, Square& x, Square& o) {
#pragma unroll 1
    for (bool settled = false;; settled = true) {
      TopWatch watch;
      x = o = {};
#pragma unroll
      for (int block = 0; block < S::kBlocks; ++block) {
        const Op operand = Op::from(state.blocks[block]);
        add_product(x, operand, slot.a.template load<Side::right>(block * kChunk));
        if (kWritesO) add_product(o, operand, slot.r.template load<Side::right>(block * kChunk));
        if (checkpoints_.exist()) checkpoints_.store(block, operand);
        watch.see(operand);
      }
      if (watch.is_in_window(added_exponent + state.shift) || settled) break;
      const int shift = state.shift_for(max(state.exponent(), added_exponent));
      if (shift == state.shift) break;
      state.set_shift(shift);
    }
    if (checkpoints_.exist() && lane_id() == 0) checkpoints_.shift(warp_id()) = state.shift;
  }

  template <bool kWritesO>
  __device__ void take_chunk(const Chunk& chunk, const Slot<S>& slot) {
    constexpr float kTriangleToProduct = 1 << (kShrinkingShift + kGrowingShift - kTriangleShift);
    constexpr float kProductToSolved = 1.0F / (1 << (kShrinkingShift - kSolvedShift));
    const Exponents e = slot.exponents;
    const auto& triangles = slot.triangles;
    Square x, o;
    multiply_state<kWritesO>(slot, e.k + e.v - kGrowingShift, x, o);

    // V and U take the factors that K and B lack, so that their products add to the state as it is.
    Operand<1> v{};
    if (has_values_)
      v = scaled_values<T>(slot.v.template load<Side::left, Turn::transposed>(first_value()),
                           state.shift + e.k - kGrowingShift);
    x = (x + product(v, triangles.ak.template load<Side::right>()) * kTriangleToProduct) * kProductToSolved;
    const Square solved = product(Op::from(x), triangles.inverse.template load<Side::right>());
    const Op u = Op::from(solved * power_of_two(e.a + e.b - kGrowingShift - kSolvedShift));
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block)
      add_product(state.blocks[block], v, slot.k.template load<Side::right, Turn::transposed>(block * kChunk));
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block)
      add_product(state.blocks[block], u, slot.b.template load<Side::right, Turn::transposed>(block * kChunk));
    if (kWritesO) {
      Square within = product(v, triangles.rk.template load<Side::right>());
      add_product(within, u, triangles.rb.template load<Side::right>());
      const Destination<T> to{chunk.in<T>(o_, in_.value_dim) + first_value(), chunk.row_step * in_.value_dim,
                              chunk.count, in_.value_dim - first_value()};
      to.write_transposed((o + within * kTriangleToProduct) * wide_power_of_two(e.r - kShrinkingShift - state.shift));
    }
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block) slot.decay_block(state.blocks[block], block * kChunk);
  }

  __device__ void take_tokens(const Chunk& chunk, const Slot<S>& slot) {
    if (checkpoints_.exist()) {
      state.set_shift(state.shift_for(state.exponent()));
#pragma unroll
      for (int block = 0; block < S::kBlocks; ++block) checkpoints_.store(block, Op::from(state.blocks[block]));
      if (lane_id() == 0) checkpoints_.shift(warp_id()) = state.shift;
    }
    state.set_shift(0);
    with_form(in_, [&](auto gated) {
#pragma unroll 1
      for (int index = 0; index < chunk.count; ++index) {
        const Token<S, gated> token(slot, index);
        const Values o = token.advance(state, has_values_ ? token.values(slot.v) : Values{});
        if (o_ != nullptr) token.write(o * in_.scale, o_, chunk.row(index), in_.value_dim);
      }
    });
  }

  const Rwkv7Inputs& in_;
  void* const o_;
  const bool has_values_;
  Checkpoints<S> checkpoints_;
};

template <class S>
__global__ void __launch_bounds__(S::kMostThreads, 1)
    forward_kernel(const __grid_constant__ Rwkv7Forward p, TimeSplit split, Boundaries boundaries, int slot_count,
                   bool summarises) {
  static_assert(sizeof(Slot<S>) == Config{S::kSize, S::kParts}.slot_bytes());
  const Rwkv7Inputs& in = p.in;
  const unsigned segments = summarises ? gridDim.x / 2 : gridDim.x;
  const Task task = !summarises ? Task::outputs : blockIdx.x < segments ? Task::offset : Task::map;
  const Segment segment(in, split, blockIdx.x % segments);
  const HeadStates states(p, segment.head);
  if (!segment.exists() || (summarises && segment.is_last()) || (task == Task::map && segment.is_first())) return;
  if (task == Task::outputs && segment.is_first())
    zero_unserved_outputs<typename S::T>(p, segment.head, states.skipped);
  if (states.skipped) return;

  const int width = task == Task::map ? in.key_dim : in.value_dim;
  const int consumers = (width + kChunk - 1) / kChunk;
  Slot<S>* slots = dynamic_shared<Slot<S>>();
  Ring ring = Ring::open(slot_count, consumers);
  const int warp = uniform_warp_id();
  if (warp >= S::kBlocks) {
    ring.slot = warp - S::kBlocks;
    return Producer<S, Slot<S>>(in, {.v = task == Task::map ? nullptr : in.v}, slots[ring.slot])
        .run(segment, false, ring);
  }
  if (warp >= consumers) return;

  // A split sequence's first state is copied to its boundary, as its last segment may overwrite the original.
  const bool is_split = segment.siblings > 1;
  StateMemory from, to;
  if (task == Task::outputs) {
    from = is_split ? boundaries.state(in, segment.index) : states.initial;
    if (segment.is_last()) to = states.final;
  } else {
    if (segment.is_first()) from = states.initial;
    to = task == Task::map ? boundaries.map(in, segment.index) : boundaries.state(in, segment.index + in.heads);
  }
  Consumer<S> consumer(p, task);
  if (task == Task::map) consumer.state.set_identity(in.key_dim);
  consumer.state.load(from, in.key_dim, width);
  if (summarises && segment.is_first()) consumer.state.store(boundaries.state(in, segment.index), in.key_dim, width);
  consumer.run(segment, ring, slots);
  consumer.state.store(to, in.key_dim, width);
}

}  // namespace

Status launch_forward(const Rwkv7Forward& args, const ForwardPlan& plan, Stream stream) {
  const Boundaries boundaries(args.in, plan.split, args.workspace.data);
  return with_shape(plan.config, [&]<class S>(S) {
    const auto run = [&](bool summarises, int slots) {
      const Grid grid{plan.split.items * args.in.heads * (summarises ? 2 : 1), (S::kBlocks + slots) * kWarp,
                      slots * plan.config.slot_bytes()};
      return launch(plan.split.tokens == 0 ? "chunked" : "chunked_split", forward_kernel<S>, grid, stream, args,
                    plan.split, boundaries, slots, summarises);
    };
    if (plan.split.tokens > 0) {
      Status status = run(true, plan.summary_slots);
      if (status.ok()) status = launch_scan(args.in, plan.split, boundaries, Direction::forwards, stream);
      if (!status.ok()) return status;
    }
    return run(false, plan.slots);
  });
}

}  // namespace warpgauge::rwkv7::chunked
