// The recurrence 16 tokens at a time on tensor cores.
//
// One block runs a segment of a head. Producer warps prepare chunks ahead, and each consumer warp keeps 16 columns of
// the state in its accumulators, so nothing but the inputs and o touches global memory. docs/rwkv7.md explains the
// rest.
#include "rwkv7/chunked/consumer.cuh"
#include "rwkv7/chunked/launch.cuh"
#include "rwkv7/chunked/producer.cuh"
#include "rwkv7/chunked/repeats.cuh"

namespace warpgauge::rwkv7::chunked {
namespace {

struct Job {
  Rwkv7Forward p;
  Sources sources;
  TimeSplit split;
  Boundaries boundaries;
  HeadFilter filter;
  Traces traces;
  int saved_parts;
  int slots[2];  // With one part, and with two.
  bool summarises;
  unsigned first_block, blocks;  // Of this launch. Neighbours that share a state count as one.
};

// A block's share of the job.
struct Share {
  Task task;
  Segment segment;

  __device__ Share(const Job& job, unsigned block)
      : task(!job.summarises          ? Task::outputs
             : block < job.blocks / 2 ? Task::offset
                                      : Task::map),
        segment(job.p.in, job.split,
                segment_at(job.p.in, job.split, job.first_block + block - (task == Task::map ? job.blocks / 2 : 0),
                           Direction::forwards)) {}

  __device__ bool exists(const Job& job) const {
    return segment.exists() && !(job.summarises && segment.is_last()) && !(task == Task::map && segment.is_first());
  }
};

struct Ends {
  StateMemory from, to;
};

__device__ Ends ends_of(const Job& job, const Segment& segment, const HeadStates& states, Task task) {
  const Rwkv7Inputs& in = job.p.in;
  const Boundaries& boundaries = job.boundaries;
  if (job.split.in_series()) {
    const StateMemory handed = boundaries.state(in, segment.handed_index());
    return {segment.is_first() ? states.initial : handed, segment.is_last() ? states.final : handed};
  }
  if (task == Task::outputs) {
    return {segment.siblings > 1 ? boundaries.state(in, segment.index(in, job.split)) : states.initial,
            segment.is_last() ? states.final : StateMemory{}};
  }
  return {segment.is_first() ? states.initial : StateMemory{},
          task == Task::map ? boundaries.map(in, segment.index(in, job.split))
                            : boundaries.state(in, segment.index(in, job.split, 1))};
}

template <class S>
__device__ Tracer<S> tracer_of(const Job& job, const Head& head, int step) {
  return job.traces.sa == nullptr || job.summarises ? Tracer<S>() : Tracer<S>(job.traces, job.traces.sa, head, step);
}

// A wide state leaves no registers for anything else, so it is in them only here. Returns the chunks that are left.
template <class S>
WARPGAUGE_APART int take_wide_chunks(const Job& job, const Segment& segment, int left, Ring<Slot<S>>& ring,
                                     Duties duties, State<S>& state_in_memory) {
  __builtin_assume(__isShared(&job) && __isShared(&segment));
  const Rwkv7Inputs& in = job.p.in;
  State<S> state = state_in_memory.resumed();
  Consumer<S> consumer(job.p, segment, segment.chunks - uniform(left), ring, state, uniform(duties));
  consumer.take_wide_chunks([&] {
    const int step = segment.step(segment.chunks - consumer.left());
    const Tracer<S> tracer = tracer_of<S>(job, segment.head, step);
    if (tracer.exists() && step > 0 && step % kSegment == 0) {
      const int64_t first = segment.head.checkpoint(step, kSegment) * in.key_dim * in.value_dim;
      state.copy_to(static_cast<float*>(job.p.checkpoints.data) + first, in.key_dim, in.value_dim);
    }
    return tracer;
  });
  state_in_memory = state, ring = consumer.ring();
  return consumer.left();
}

template <class S>
__device__ __forceinline__ void consume(const Job& job, const Job& shared_job, const Segment& segment,
                                        Ring<Slot<S>> ring, Duties duties, State<S>& state) {
  const Rwkv7Forward& p = job.p;
  if constexpr (S::kIsWide) {
    for (int left = segment.chunks; (left = take_wide_chunks(shared_job, segment, left, ring, duties, state)) > 0;
         --left) {
      const int chunk = segment.chunks - left;
      ring.await_full();
      advance_tokens(p.in, duties.has_values ? p.in.v : nullptr, duties.writes_o ? p.o : nullptr,
                     segment.cursor(chunk).chunk(), tracer_of<S>(job, segment.head, segment.step(chunk)), state);
      ring.release(), ring.advance();
    }
  } else {
    Consumer<S> consumer(p, segment, 0, ring, state, duties);
    consumer.take_plain_chunks();
    if (consumer.left() == 0) return;
    State<S> in_memory = state;
    take_the_rest(shared_job.p, segment, consumer.left(), consumer.ring(), duties, in_memory);
    state = in_memory;
  }
}

// This warp's vote. Outputs cancel only on long runs, so two windows see enough.
__device__ bool sees_repeats(const Rwkv7Inputs& in, const Segment& segment) {
  constexpr int kMostWindows = 2, kShortestWindow = 512;
  const int first = segment.step(0), count = min(segment.chunks * kChunk, segment.head.length - first);
  const int windows = min(max(count / kShortestWindow, 1), kMostWindows), each = count / windows;
  const int warp = uniform_warp_id();
  return warp < 2 * windows && repeats(in, segment.head, first + warp / 2 * each, each, Direction::forwards);
}

// Returns false, with no state written, if it must be done again in two parts.
template <class S>
__device__ __forceinline__ bool run_block(const Job& job, const Job& shared_job, const Segment& segment,
                                          const HeadStates& states, Task task, bool has_outliers, bool& saw_repeats) {
  static_assert(sizeof(Slot<S>) == S::kConfig.slot_bytes());
  const Rwkv7Forward& p = job.p;
  const Rwkv7Inputs& in = p.in;
  const int width = task == Task::map ? in.key_dim : in.value_dim;
  const int consumers = S::consumers_of(width), slot_count = job.slots[S::kParts - 1];
  if (S::kIsWide && consumers <= 0) return true;
  Slot<S>* slots = dynamic_shared<Slot<S>>();
  if (task == Task::map) clear_slots(slots, slot_count);
  const Segment& shared_segment = S::kIsWide ? shared_value(segment) : segment;
  const Ring ring(slots, slot_count, consumers);
  const int warp = uniform_warp_id(), producers = min(static_cast<int>(blockDim.x / kWarp) - S::kConsumers, slot_count);
  Sources sources = job.sources;
  sources.has_values = task != Task::map;
  sources.has_outliers = has_outliers;
  // Each role asks for itself, so that the consumers' state takes no register of the producers. A backward call has its
  // second round for all this.
  const bool may_restart = S::kParts == 1 && job.filter.verdicts == nullptr;
  const auto stands = [&](bool saw_outlier) { return !may_restart || !any_of_block(saw_outlier); };
  // The consumers look for repeats while they would wait for the first chunk.
  const bool votes = may_restart && segment.chunks > 1;
  if (warp >= S::kConsumers && warp < S::kConsumers + producers)
    return stands(produce<S>(in, shared_job.p.in, sources, segment, 1, ring, warp - S::kConsumers, producers, votes));
  saw_repeats = votes && sees_repeats(in, segment);
  if (warp >= consumers) return stands(votes && any_of_block(saw_repeats));

  await_boundaries(job.split);
  const Ends ends = ends_of(job, segment, states, task);
  State<S> state;
  if (task == Task::map) state.set_identity(in.key_dim);
  state.load(ends.from, in.key_dim, width);
  if (votes && any_of_block(saw_repeats)) return stands(true);
  // A split sequence's first state is copied to its boundary, as its last segment may overwrite the original.
  if (task == Task::offset && segment.is_first())
    state.store(job.boundaries.state(in, segment.index(in, job.split)), in.key_dim, width);
  const bool is_last_pass = task == Task::outputs;
  const Duties duties{sources.has_values, is_last_pass && p.o != nullptr,
                      is_last_pass && p.checkpoints.data != nullptr ? job.saved_parts : 0};
  const bool is_loud = S::kParts == 1 && segment.chunks > 0 && starts_loud(ring, state);
  consume(job, shared_job, shared_segment, ring, duties, state);
  if (!stands(is_loud)) return false;
  state.store(ends.to, in.key_dim, width);
  return true;
}

template <class S>
WARPGAUGE_APART void run_block_apart(const Job& job, unsigned block, bool has_outliers) {
  __builtin_assume(__isShared(&job));
  const auto [task, segment] = uniform(Share(job, uniform(block)));
  bool unused = false;
  run_block<S>(job, job, segment, HeadStates(job.p, segment.head), task,
               __any_sync(kAllLanes, has_outliers || job.filter.has_outlier(segment.head)), unused);
}

// A lone chunk has no checkpoint.
__device__ bool leaves_anything(const Job& job, const Head& head) {
  return head.length > kChunk || job.p.o != nullptr || job.p.final_state != nullptr || job.traces.sa != nullptr;
}

template <class S>
__device__ void run_second_round(const Job& job, const Job& shared_job) {
  job.filter.draw_jobs(job.p.in, job.blocks, [&](unsigned block) {
    const Share share(job, block);
    if (!job.filter.takes(share.segment.head) || !share.exists(job) || !leaves_anything(job, share.segment.head))
      return;
    run_block_apart<S>(shared_job, block, false);
    meet_block();
    retire_slots(dynamic_shared<Slot<S>>(), job.slots[1]);
  });
}

template <class T, int kSize>
__global__ void __launch_bounds__(Shape<T, kSize, 2>::kMostThreads, 1) forward_kernel(const __grid_constant__ Job job) {
  using InOne = Shape<T, kSize, 1>;
  using InTwo = Shape<T, kSize, 2>;
  const Rwkv7Forward& p = job.p;
  const TimeSplit& split = job.split;
  const Job& shared_job = shared_copy(job);
  if constexpr (kIsBf16<T> && !InTwo::kIsWide) {
    if (job.filter.is_second_round) return run_second_round<InTwo>(job, shared_job);
  }
  if (p.o == nullptr || split.shortest > 0 || job.summarises) admit_next_kernel();
  const Share share(job, InTwo::place());
  const auto& [task, segment] = share;
  if (!job.filter.takes(segment.head) || !share.exists(job)) return await_boundaries(split);
  const HeadStates states(p, segment.head);
  if (task == Task::outputs && segment.is_first()) zero_unserved_outputs<T>(p, segment.head, states.skipped);
  if (states.skipped || !leaves_anything(job, segment.head)) return await_boundaries(split);
  bool saw_repeats = false;
  if constexpr (kIsBf16<T>) {
    const bool one_part = job.filter.verdicts != nullptr ? !job.filter.is_second_round : !is_scant(segment.head);
    if (one_part && run_block<InOne>(job, shared_job, segment, states, task, false, saw_repeats)) return;
    if (one_part) retire_slots(dynamic_shared<Slot<InOne>>(), job.slots[0]);
    const bool has_outliers = __syncthreads_or(saw_repeats) == 0 && one_part;
    run_block_apart<InTwo>(shared_job, InTwo::place(), has_outliers);
  } else {
    run_block<InTwo>(job, shared_job, segment, states, task, false, saw_repeats);
  }
}

}  // namespace

Status launch_forward(const Rwkv7Forward& args, const Plan& plan, HeadFilter filter, const Traces& traces,
                      Stream stream) {
  const Boundaries boundaries(args.in, plan.split, args.workspace.data);
  const Config config = plan.config;
  const auto sized = [&]<class T>(T) {
    return config.size == 64    ? forward_kernel<T, 64>
           : config.size == 128 ? forward_kernel<T, 128>
                                : forward_kernel<T, 256>;
  };
  const auto kernel = args.in.dtype == DType::fp16 ? sized(__half()) : sized(__nv_bfloat16());
  const auto run = [&](bool summarises, Crew crew) {
    Job job{args,      Sources(args.in), plan.split,   boundaries,
            filter,    traces,           config.parts, {crew.slots, crew.two_part_slots},
            summarises};
    // States do not depend on r, so it need not come from memory. With k, no more chunks fail the range test.
    if (summarises || args.o == nullptr) job.p.in.r = args.in.k, job.p.in.scale = 1;
    const int64_t blocks =
        (summarises ? 2 * plan.split.items : plan.split.items + plan.split.places) * plan.split.heads;
    // The verdicts are final only when the first round has ended.
    const bool follows_early =
        (filter.is_second_round && plan.split.first_head > 0) || (!summarises && plan.split.side_by_side());
    return for_each_launch(plan.split, blocks, [&](unsigned first, int64_t count) {
      const bool draws = filter.is_second_round && !config.is_wide();
      const Grid grid{.blocks = draws ? HeadFilter::drawing_blocks(count) : count * config.slices(),
                      .threads = (config.consumers() + crew.producers) * kWarp,
                      .shared_bytes = std::max(crew.slots * config.slot_bytes(),
                                               crew.two_part_slots * config.in_two_parts().slot_bytes()),
                      .early_start = first > 0 || follows_early};
      job.first_block = first, job.blocks = static_cast<unsigned>(count);
      return launch(kernel_name(plan.split, false), kernel, grid, stream, job);
    });
  };
  if (plan.split.side_by_side()) {
    Status status = run(true, plan.summary_crew);
    if (status.ok()) status = launch_scan(args.in, plan.split, boundaries, filter, Direction::forwards, stream);
    if (!status.ok()) return status;
  }
  return run(false, plan.crew);
}

}  // namespace warpgauge::rwkv7::chunked
