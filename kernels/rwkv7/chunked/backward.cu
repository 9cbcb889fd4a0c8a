// The gradients 16 tokens at a time on tensor cores, from a checkpoint of the state before each chunk.
//
// Only the state's gradient passes from chunk to chunk, and carrying it is a quarter of the work. Where a
// multiprocessor has room, a relay gives that to a team of its own, and the rest to teams that take the chunks in turn.
// Elsewhere one team does it all.
#include "rwkv7/chunked/launch.cuh"
#include "rwkv7/chunked/producer.cuh"
#include "rwkv7/chunked/team.cuh"

namespace warpgauge::rwkv7::chunked {
namespace {

template <class S>
__device__ int agreed_exponent(State<S>& gradient, Exchange<S>& exchange) {
  exchange.publish_exponent(gradient);
  exchange.sync();
  const int exponent = exchange.largest_gradient_exponent();
  exchange.sync();
  return exponent;
}

// What a function apart needs, in shared memory.
struct Work {
  const Rwkv7Backward& p;
  const Segment& segment;
};

// Each role below takes plain chunks in a loop of its own, and from the first other one on the rest apart. There a
// team is made anew for each chunk, as a steep one leaves it no registers.

// Returns false if the chunk is not plain after all. `exponent` is the gradient's, as the whole team knows it.
template <bool kPlain, class S>
__device__ __forceinline__ bool take_alone(const Rwkv7Backward& p, const Segment& segment, Team<S>& team,
                                           const Ring<BackwardSlot<S>>& ring, State<S>& gradient, int& exponent) {
  Exchange<S>& exchange = *dynamic_shared<Exchange<S>>();
  if (!team.has_checkpoint()) land_initial_state(p.in, segment.head.index, team.lanes(), exchange);
  ring.await_full();
  BackwardSlot<S>& slot = ring.slot();
  if (kPlain && !slot.is_plain()) return false;
  const Exponents e = slot.exponents;
  const bool stepwise = !kPlain && (slot.way == Way::stepwise || slot.is_drowned_by(exponent, added_to_gradient(e)));
  const int state_shift = stepwise ? 0 : team.solve_again(slot, e);
  if (stepwise || (!kPlain && slot.is_drowned_by(kUsualTop - state_shift, added_to_state(e)))) {
    team.take_tokens(segment.head, gradient);
    exponent = agreed_exponent(gradient, exchange);
    return true;
  }
  const Scales scales{e, state_shift, gradient_shift_for(exponent, e, gradient.shift)};
  carry_back<kPlain>(p, team.chunk(), slot, e, scales.gradient_shift, team.lanes(), gradient, exchange);
  exchange.publish_exponent(gradient);
  team.template write_key_gradients<kPlain>(slot, scales, [&] { exponent = exchange.largest_gradient_exponent(); });
  return true;
}

template <class S>
WARPGAUGE_APART void take_the_rest_alone(const Rwkv7Backward& p, const Segment& segment, int turn,
                                         Ring<BackwardSlot<S>> ring, State<S>& gradient_in_memory, int exponent) {
  __builtin_assume(__isShared(&p) && __isShared(&segment));
  State<S> gradient = gradient_in_memory.resumed();
  for (; turn < segment.chunks; ++turn, ring.release(), ring.advance()) {
    Team<S> team(p, segment, *dynamic_shared<Exchange<S>>(), turn, 1);
    take_alone<false>(p, segment, team, ring, gradient, exponent);
  }
  gradient_in_memory = gradient;
}

template <class S>
__device__ void run_alone(const Rwkv7Backward& p, const Segment& segment, Work shared, Ring<BackwardSlot<S>> ring,
                          State<S>& gradient) {
  Exchange<S>& exchange = *dynamic_shared<Exchange<S>>();
  Team<S> team(p, segment, exchange, 0, 1);
  team.start();
  int exponent = agreed_exponent(gradient, exchange);
  while (team.has_chunk() && take_alone<true>(p, segment, team, ring, gradient, exponent))
    team.advance(), ring.release(), ring.advance();
  if (!team.has_chunk()) return;
  State<S> in_memory = gradient;
  take_the_rest_alone(shared.p, shared.segment, team.turn(segment), ring, in_memory, exponent);
  gradient = in_memory;
}

// Returns the turn that it has come to. `exponent` is the gradient's, as the whole team knows it.
template <bool kPlain, class S>
__device__ __forceinline__ int carry_for_teams(const Rwkv7Backward& p, const Segment& segment, unsigned turn,
                                               Ring<BackwardSlot<S>>& ring, State<S>& gradient, int& exponent) {
  const Lanes lanes;
  for (Cursor cursor = segment.cursor(segment.chunks - 1 - turn); turn < segment.chunks;
       ++turn, cursor.advance(-1), ring.advance()) {
    Exchange<S>& exchange = dynamic_shared<Exchange<S>>()[turn % kRelayTeams];
    const int parity = turn / kRelayTeams % 2;
    ring.await_full();
    exchange.emptied.wait(parity ^ 1);
    BackwardSlot<S>& slot = ring.slot();
    if (kPlain && !slot.is_plain()) break;
    const Exponents e = slot.exponents;
    const int shift = gradient_shift_for(exponent, e, gradient.shift);
    const bool is_drowned = !kPlain && slot.is_drowned_by(exponent, added_to_gradient(e));
    if (threadIdx.x == 0) exchange.gradient_shift = shift, exchange.is_drowned = is_drowned;
    if (kPlain || (slot.way != Way::stepwise && !is_drowned)) {
      carry_back<kPlain>(p, cursor.chunk(), slot, e, shift, lanes, gradient, exchange);
    } else {
      gradient.set_shift(is_drowned ? shift : 0);
      exchange.hand_over(lanes, gradient, is_drowned);
      carry_tokens(p, cursor.chunk(), gradient);
    }
    exchange.publish_exponent(gradient);
    exchange.filled.arrive();
    ring.release();
    exchange.filled.wait(parity);
    exponent = exchange.largest_gradient_exponent();
  }
  return turn;
}

template <class S>
WARPGAUGE_APART void carry_the_rest(const Rwkv7Backward& p, Segment segment, int turn, Ring<BackwardSlot<S>> ring,
                                    State<S>& gradient_in_memory, int exponent) {
  __builtin_assume(__isShared(&p));
  State<S> gradient = gradient_in_memory.resumed();
  ring = ring.own(), exponent = uniform(exponent);
  carry_for_teams<false>(p, uniform(segment), uniform(turn), ring, gradient, exponent);
  gradient_in_memory = gradient;
}

template <class S>
__device__ void run_carrier(const Rwkv7Backward& p, const Segment& segment, Work shared, Ring<BackwardSlot<S>> ring,
                            State<S>& gradient) {
  int exponent = agreed_exponent(gradient, *dynamic_shared<Exchange<S>>());
  const int turn = carry_for_teams<true>(p, segment, 0, ring, gradient, exponent);
  if (turn == segment.chunks) return;
  State<S> in_memory = gradient;
  carry_the_rest(shared.p, segment, turn, ring, in_memory, exponent);
  gradient = in_memory;
}

// Returns false if the chunk is not plain after all.
template <bool kPlain, class S>
__device__ __forceinline__ bool take_turn(const Rwkv7Backward& p, const Segment& segment, Team<S>& team,
                                          const Ring<BackwardSlot<S>>& ring, Exchange<S>& exchange, int parity) {
  if (!team.has_checkpoint()) land_initial_state(p.in, segment.head.index, team.lanes(), exchange);
  ring.await_full();
  BackwardSlot<S>& slot = ring.slot();
  if (kPlain && !slot.is_plain()) return false;
  const Exponents e = slot.exponents;
  const bool stepwise = !kPlain && slot.way == Way::stepwise;
  const int state_shift = stepwise ? 0 : team.solve_again(slot, e);
  exchange.filled.wait(parity);
  if (kPlain ||
      (!stepwise && exchange.is_drowned == 0 && !slot.is_drowned_by(kUsualTop - state_shift, added_to_state(e)))) {
    team.template write_key_gradients<kPlain>(slot, {e, state_shift, exchange.gradient_shift},
                                              [&] { exchange.emptied.arrive(); });
    return true;
  }
  State<S> gradient = exchange.take_over(team.lanes(), !stepwise);
  exchange.emptied.arrive();
  team.take_tokens(segment.head, gradient);
  return true;
}

template <class S>
WARPGAUGE_APART void take_the_other_turns(const Rwkv7Backward& p, const Segment& segment, unsigned turn,
                                          Ring<BackwardSlot<S>> ring) {
  __builtin_assume(__isShared(&p) && __isShared(&segment));
  for (; turn < segment.chunks; turn += kRelayTeams, ring.release(), ring.advance(kRelayTeams)) {
    Exchange<S>& exchange = dynamic_shared<Exchange<S>>()[turn % kRelayTeams];
    Team<S> team(p, segment, exchange, turn, kRelayTeams);
    take_turn<false>(p, segment, team, ring, exchange, turn / kRelayTeams % 2);
  }
}

template <class S>
__device__ void run_in_turns(const Rwkv7Backward& p, const Segment& segment, Work shared, Ring<BackwardSlot<S>> ring,
                             int first_turn) {
  Exchange<S>& exchange = dynamic_shared<Exchange<S>>()[first_turn];
  Team<S> team(p, segment, exchange, first_turn, kRelayTeams);
  team.start();
  ring.advance(first_turn);
  for (int parity = 0; team.has_chunk() && take_turn<true>(p, segment, team, ring, exchange, parity); parity ^= 1)
    team.advance(), ring.release(), ring.advance(kRelayTeams);
  if (team.has_chunk()) take_the_other_turns(shared.p, shared.segment, team.turn(segment), ring);
}

struct Job {
  Rwkv7Backward p;
  Sources sources;
  TimeSplit split;
  Boundaries boundaries;
  HeadFilter filter;
  int slots;
  unsigned first_block, blocks;  // Of this launch.
};

template <class S, bool kRelay>
__device__ BackwardSlot<S>* slots_of() {
  return reinterpret_cast<BackwardSlot<S>*>(dynamic_shared<Exchange<S>>() + (kRelay ? kRelayTeams : 1));
}

template <class S, bool kRelay>
__device__ __forceinline__ void run_block(const Job& job, const Segment& segment) {
  static_assert(sizeof(BackwardSlot<S>) == S::kConfig.backward_slot_bytes());
  static_assert(sizeof(Exchange<S>) == S::kConfig.exchange_bytes());
  constexpr int kConsumers = S::kConfig.backward_consumers(kRelay);
  const Rwkv7Backward& p = job.p;
  const Rwkv7Inputs& in = p.in;
  const TimeSplit& split = job.split;
  const Boundaries& boundaries = job.boundaries;
  if (segment.is_first()) zero_padding_gradients<typename S::T>(p, segment.head);
  const Work shared{shared_copy(p), shared_value(segment)};
  auto* exchanges = dynamic_shared<Exchange<S>>();
  if (kRelay && threadIdx.x < kRelayTeams) {
    exchanges[threadIdx.x].filled.expect_threads(S::kBlocks * kWarp);
    exchanges[threadIdx.x].emptied.expect_threads(S::kBlocks * kWarp);
  }
  if (Exchange<S>::kMeetsBySignal && threadIdx.x == 0) exchanges->met.expect_threads(S::kBlocks * kWarp);
  const Ring ring(slots_of<S, kRelay>(), job.slots, (kRelay ? 2 : 1) * S::kBlocks);
  const int warp = uniform_warp_id();
  if (warp >= kConsumers) {
    Sources own = job.sources;
    own.has_outliers = S::kParts == 2 && job.filter.has_outlier(segment.head);
    if (produce<S, !kRelay>(in, shared.p.in, own, segment, -1, ring, warp - kConsumers,
                            blockDim.x / kWarp - kConsumers))
      job.filter.verdicts[segment.head.index].has_outlier = true;
    return;
  }
  // The producers fill the ring while the checkpoints or the boundaries are still being made.
  await_previous_kernel();
  if constexpr (kRelay) {
    const int turn = warp / S::kBlocks - 1;
    if (turn >= 0) return run_in_turns(p, segment, shared, ring, turn);
  }

  const auto own = [&](const float* states) {
    return StateMemory::at(states, DType::fp32, segment.head.index, in.key_dim * in.value_dim);
  };
  const bool is_given = split.in_series() ? segment.is_last() : segment.siblings == 1;
  State<S> gradient;
  gradient.load(is_given ? own(p.dfinal_state)
                         : boundaries.state(in, split.in_series() ? segment.handed_index() : segment.index(in, split)),
                in.key_dim, in.value_dim);
  if constexpr (kRelay)
    run_carrier(p, segment, shared, ring, gradient);
  else
    run_alone(p, segment, shared, ring, gradient);
  if (segment.is_first() || split.in_series())
    gradient.store(segment.is_first() ? own(p.dinitial_state) : boundaries.state(in, segment.handed_index()),
                   in.key_dim, in.value_dim);
}

template <class S, bool kRelay>
__global__ void __launch_bounds__(kRelay ? S::kMostThreads : (S::kBlocks + kBackwardProducers) * kWarp,
                                  S::kSize == 64 && !kRelay ? 2 : 1) backward_kernel(const __grid_constant__ Job job) {
  const Rwkv7Inputs& in = job.p.in;
  const auto segment_of = [&](unsigned block) {
    return Segment(in, job.split, segment_at(in, job.split, job.first_block + block, Direction::backwards));
  };
  if constexpr (S::kIsSecondRound) {
    job.filter.draw_jobs(
        in, job.blocks, [&](unsigned block) __attribute__((always_inline)) {
          const Segment segment = segment_of(block);
          if (!job.filter.takes(segment.head) || !segment.exists()) return;
          run_block<S, kRelay>(job, segment);
          meet_block();
          retire_slots(slots_of<S, kRelay>(), job.slots);
          if (threadIdx.x == 0) retire(dynamic_shared<Exchange<S>>()->met);
        });
  } else {
    const Segment segment = segment_of(blockIdx.x);
    if (!job.filter.takes(segment.head) || !segment.exists()) return await_previous_kernel();
    run_block<S, kRelay>(job, segment);
  }
}

}  // namespace

Status launch_backward(const Rwkv7Backward& args, bool saved, const Plan& plan, HeadFilter filter, const Traces& traces,
                       void* scratch, Stream stream) {
  const Boundaries boundaries(args.in, plan.split, scratch);
  if (plan.split.side_by_side()) {
    Status status = launch_carry(args, plan, boundaries, filter, !saved, stream);
    if (status.ok()) status = launch_scan(args.in, plan.split, boundaries, filter, Direction::backwards, stream);
    if (!status.ok()) return status;
  }
  if (plan.config.is_wide()) return launch_tracing(args, plan, boundaries, filter, traces, stream);
  const Crew crew = plan.crew;
  return with_shape<128>(args.in.dtype, plan.config, [&]<class S>(S) {
    constexpr bool kCanRelay = S::kConfig == kRelayConfig;
    const auto kernel = crew.relay ? backward_kernel<S, kCanRelay> : backward_kernel<S, false>;
    return for_each_launch(
        plan.split, (plan.split.items + plan.split.places) * plan.split.heads, [&](unsigned first, int64_t count) {
          const Grid grid{
              .blocks = filter.is_second_round ? HeadFilter::drawing_blocks(count) : count,
              .threads = (plan.config.backward_consumers(crew.relay) + crew.producers) * kWarp,
              .shared_bytes = plan.config.exchanges_bytes(crew.relay) + crew.slots * plan.config.backward_slot_bytes(),
              .early_start = first > 0 || !saved || plan.split.side_by_side()};
          const Job job{args,   Sources(args), plan.split, boundaries,
                        filter, crew.slots,    first,      static_cast<unsigned>(count)};
          return launch(kernel_name(plan.split, crew.relay), kernel, grid, stream, job);
        });
  });
}

}  // namespace warpgauge::rwkv7::chunked
