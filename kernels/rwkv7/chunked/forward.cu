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
#include "rwkv7/chunked/writer.cuh"

namespace warpgauge::rwkv7::chunked {
namespace {

template <class S>
class Consumer {
 public:
  __device__ Consumer(const Rwkv7Forward& p, const Segment& segment, Ring<Slot<S>> ring, State<S>& state)
      : p_(p),
        state_(state),
        ring_(ring),
        cursor_(segment.cursor(0)),
        writer_(Writer(segment.head.row_step, p.in.value_dim, S::first_value()).pin()),
        checkpoints_(p.in, p.checkpoints.data, segment, 0),
        values_at_(pinned(S::first_value())),
        left_(pinned(segment.chunks)) {}

  // Starts at a chunk that the shift has just been chosen for, and holds nothing that is rare.
  template <bool kWritesO, bool kSaves>
  __device__ void run_while_usual() {
    for (bool shift_is_settled = true; left_ > 0; shift_is_settled = false) {
      ring_.await_full();
      if (!take_chunk<kWritesO, kSaves>(ring_.slot(), shift_is_settled)) return;
      finish_chunk<kSaves>();
    }
  }

  __device__ void run(bool writes_o, bool saves) {
    while (left_ > 0) {
      ring_.await_full();
      const Slot<S>& slot = ring_.slot();
      const bool stepwise = slot.stepwise != 0;
      if (!stepwise || saves)
        state_.set_shift(
            state_.shift_for(max(state_.exponent(), stepwise ? kZeroExponent : added_exponent(slot.exponents))));
      if (stepwise) {
        take_tokens(slot, writes_o, saves);
        finish_chunk<true>();
      } else if (writes_o) {
        saves ? run_while_usual<true, true>() : run_while_usual<true, false>();
      } else {
        saves ? run_while_usual<false, true>() : run_while_usual<false, false>();
      }
    }
  }

 private:
  using T = typename S::T;
  using Op = Operand<S::kParts>;

  __device__ static int added_exponent(const Exponents& e) { return e.k + e.v - kGrowingShift; }

  template <bool kSaves>
  __device__ void finish_chunk() {
    ring_.release();
    ring_.advance();
    cursor_.advance(1);
    if (kSaves) checkpoints_.advance(1);
    --left_;
  }

  // Returns false, with the state unchanged, if the chunk is stepwise or the state has outgrown its shift. Asking
  // only halfway keeps both questions off the path that each chunk waits for.
  template <bool kWritesO, bool kSaves>
  __device__ bool take_chunk(const Slot<S>& slot, bool shift_is_settled) {
    const Exponents e = slot.exponents;
    const auto& triangles = slot.triangles;
    // V and U take the factors that K and B lack, so that their products add to the state as it is.
    const Operand<1> v = scaled_values<T>(slot.v.template load<Side::left, Turn::transposed>(lanes_, values_at_),
                                          state_.shift + e.k - kGrowingShift);
    const Square from_values =
        product(v, triangles.ak.template load<Side::right>(lanes_)) * (kTriangleToProduct * kProductToSolved);
    Square x, o;
    TopWatch watch;
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block) {
      const Op operand = Op::from(state_.blocks[block]);
      add_product(x, operand, slot.a.template load<Side::right>(lanes_, block * kChunk));
      if (kWritesO) add_product(o, operand, slot.r.template load<Side::right>(lanes_, block * kChunk));
      if (kSaves) checkpoints_.store(block, operand);
      watch.see(operand);
    }
    const Square solved =
        product(Op::from(x * kProductToSolved + from_values), triangles.inverse.template load<Side::right>(lanes_));
    if ((!watch.is_in_window(added_exponent(e), state_.shift) & !shift_is_settled) | (slot.stepwise != 0)) return false;
    if (kSaves) checkpoints_.store_shift(state_.shift);

    const Op u = Op::from(solved * power_of_two(e.a + e.b - kGrowingShift - kSolvedShift));
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block)
      add_product(state_.blocks[block], v, slot.k.template load<Side::right, Turn::transposed>(lanes_, block * kChunk));
    if (kWritesO) {
      Square within = product(v, triangles.rk.template load<Side::right>(lanes_));
      add_product(within, u, triangles.rb.template load<Side::right>(lanes_));
      o = (o + within * kTriangleToProduct) * wide_power_of_two(e.r - kShrinkingShift - state_.shift);
    }
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block)
      add_product(state_.blocks[block], u, slot.b.template load<Side::right, Turn::transposed>(lanes_, block * kChunk));
    if (kWritesO) writer_.write_transposed<T>(p_.o, cursor_.chunk(), o);
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block) slot.decay_block(state_.blocks[block], block * kChunk);
    return true;
  }

  __device__ void take_tokens(const Slot<S>& slot, bool writes_o, bool saves) {
    if (saves) {
#pragma unroll
      for (int block = 0; block < S::kBlocks; ++block) checkpoints_.store(block, Op::from(state_.blocks[block]));
      checkpoints_.store_shift(state_.shift);
    }
    state_.set_shift(0);
    const Chunk chunk = cursor_.chunk();
    with_form(p_.in, [&](auto gated) {
#pragma unroll 1
      for (int index = 0; index < chunk.count; ++index) {
        const Token<S, decltype(gated)> token(slot, index, gated);
        const Values o = token.advance(state_, token.values(slot.v)).total();
        if (writes_o) token.write(o * p_.in.scale, p_.o, chunk.row(index), p_.in.value_dim);
      }
    });
  }

  const Rwkv7Forward& p_;
  State<S>& state_;
  Ring<Slot<S>> ring_;
  Cursor cursor_;
  const Writer writer_;
  Checkpoints<S> checkpoints_;
  const Lanes<S::kSize> lanes_;
  const int values_at_;
  int left_;
};

template <class S>
__global__ void __launch_bounds__(S::kMostThreads, 1)
    forward_kernel(const __grid_constant__ Rwkv7Forward p, Sources sources, TimeSplit split, Boundaries boundaries,
                   int slot_count, bool summarises, unsigned first_block) {
  static_assert(sizeof(Slot<S>) == Config{S::kSize, S::kParts}.slot_bytes());
  const Rwkv7Inputs& in = p.in;
  if (p.o == nullptr) admit_next_kernel();
  const unsigned segments = summarises ? gridDim.x / 2 : gridDim.x;
  const Task task = !summarises ? Task::outputs : blockIdx.x < segments ? Task::offset : Task::map;
  const Segment segment(in, split, segment_at(in, split, first_block + blockIdx.x % segments, Direction::forwards));
  const HeadStates states(p, segment.head);
  if (!segment.exists() || (summarises && segment.is_last()) || (task == Task::map && segment.is_first())) return;
  if (task == Task::outputs && segment.is_first())
    zero_unserved_outputs<typename S::T>(p, segment.head, states.skipped);
  if (states.skipped) return await_series(split);

  const int width = task == Task::map ? in.key_dim : in.value_dim;
  const int consumers = (width + kChunk - 1) / kChunk;
  Slot<S>* slots = dynamic_shared<Slot<S>>();
  if (task == Task::map) clear_slots(slots, slot_count);
  const Ring ring(slots, slot_count, consumers);
  const int warp = uniform_warp_id();
  sources.has_values = task != Task::map;
  if (warp >= S::kBlocks)
    return produce<S>(in, sources, segment, 1, ring, warp - S::kBlocks, blockDim.x / kWarp - S::kBlocks);
  if (warp >= consumers) return;
  await_series(split);

  // A split sequence's first state is copied to its boundary, as its last segment may overwrite the original.
  const bool is_split = segment.siblings > 1;
  StateMemory from, to;
  if (split.in_series()) {
    from = segment.is_first() ? states.initial : boundaries.state(in, segment.head.index);
    to = segment.is_last() ? states.final : boundaries.state(in, segment.head.index);
  } else if (task == Task::outputs) {
    from = is_split ? boundaries.state(in, segment.index) : states.initial;
    if (segment.is_last()) to = states.final;
  } else {
    if (segment.is_first()) from = states.initial;
    to = task == Task::map ? boundaries.map(in, segment.index) : boundaries.state(in, segment.index + in.heads);
  }
  State<S> state;
  if (task == Task::map) state.set_identity(in.key_dim);
  state.load(from, in.key_dim, width);
  if (summarises && segment.is_first()) state.store(boundaries.state(in, segment.index), in.key_dim, width);
  Consumer<S>(p, segment, ring, state).run(!summarises && p.o != nullptr, !summarises && p.checkpoints.data != nullptr);
  state.store(to, in.key_dim, width);
}

}  // namespace

Status launch_forward(const Rwkv7Forward& args, const Plan& plan, Stream stream) {
  const Boundaries boundaries(args.in, plan.split, args.workspace.data);
  return with_shape(plan.config, [&]<class S>(S) {
    const auto run = [&](bool summarises, Crew crew) {
      Rwkv7Forward p = args;
      // States do not depend on r, so it need not come from memory. With k, no more chunks fail the range test.
      if (summarises || p.o == nullptr) p.in.r = p.in.k, p.in.scale = 1;
      const int64_t blocks = plan.split.items * args.in.heads * (summarises ? 2 : 1);
      return for_each_launch(plan.split, blocks, [&](unsigned first, int64_t count) {
        const Grid grid{.blocks = count,
                        .threads = (S::kBlocks + crew.producers) * kWarp,
                        .shared_bytes = crew.slots * plan.config.slot_bytes(),
                        .early_start = first > 0};
        return launch(kernel_name(plan.split, false), forward_kernel<S>, grid, stream, p, Sources(args.in), plan.split,
                      boundaries, crew.slots, summarises, first);
      });
    };
    if (plan.split.side_by_side()) {
      Status status = run(true, plan.summary_crew);
      if (status.ok()) status = launch_scan(args.in, plan.split, boundaries, Direction::forwards, stream);
      if (!status.ok()) return status;
    }
    return run(false, plan.crew);
  });
}

}  // namespace warpgauge::rwkv7::chunked
