// Takes only the state's gradient back, which needs no states and costs about a quarter of the gradients.
//
// That summarises each segment for the backward pass, as the forward pass does for itself: it maps the gradient of its
// last state to that of its first as G -> M G + N. For wide heads it is also the last pass, which leaves dv and traces.
#include "rwkv7/chunked/gradient.cuh"
#include "rwkv7/chunked/launch.cuh"
#include "rwkv7/chunked/producer.cuh"

namespace warpgauge::rwkv7::chunked {
namespace {

struct Job {
  Rwkv7Backward p;
  Sources sources;
  TimeSplit split;
  Boundaries boundaries;
  HeadFilter filter;
  Traces traces;  // Without any, it summarises.
  int slots;
};

template <class S>
__device__ Tracer<S> tracer_of(const Job& job, Task task, const Head& head, int step) {
  return task == Task::outputs ? Tracer<S>(job.traces, job.traces.dsa, head, step) : Tracer<S>();
}

// From `chunk` back, until one that must go token by token, which it returns. A wide gradient leaves no registers for
// anything else, so it is in them only here.
template <class S>
WARPGAUGE_APART int carry_chunks(const Job& job, Task task, const Segment& segment, int chunk,
                                 Ring<CarrySlot<S>>& ring_in_memory, State<S>& gradient_in_memory) {
  __builtin_assume(__isShared(&job) && __isShared(&segment));
  const Rwkv7Inputs& in = job.p.in;
  const Lanes lanes;
  Ring<CarrySlot<S>> ring = ring_in_memory.own();
  State<S> gradient = gradient_in_memory.resumed();
  chunk = uniform(chunk), task = uniform(task);
  for (; chunk >= 0; --chunk, ring.release(), ring.advance()) {
    const int step = segment.step(chunk), end = step + kChunk;
    const bool traces = S::kIsWide && task == Task::outputs;
    if (traces && end % kSegment == 0 && end < segment.head.length)
      gradient.copy_to(job.traces.gradient(in, segment.head, step), in.key_dim, in.value_dim);
    const float largest = gradient.largest();
    const int exponent = exponent_of(largest) - gradient.shift;
    ring.await_full();
    CarrySlot<S>& slot = ring.slot();
    const Exponents e = slot.exponents;
    if (largest == INFINITY || slot.way == Way::stepwise || slot.is_drowned_by(exponent, added_to_gradient(e))) break;
    const int shift = gradient_shift_for(exponent, e, gradient.shift);
    Square dv;
    const Carry<S> carry(gradient, shift, slot, e, slot.way == Way::steep, lanes, [&](int block, const auto& dz) {
      if constexpr (S::kIsWide) add_product(dv, dz, slot.k.template load<Side::right>(lanes, block * kChunk));
    });
    if (!traces) continue;
    const Chunk place = segment.cursor(chunk).chunk();
    carry.write_dv(job.p, place, slot, e, shift, lanes, dv);
    tracer_of<S>(job, task, segment.head, step)
        .write(carry.dx.values() * wide_power_of_two(e.b + kShrinkingShift - shift), place.count);
  }
  gradient_in_memory = gradient, ring_in_memory = ring;
  return chunk;
}

template <class S>
__device__ void carry_through(const Job& job, Task task, const Segment& segment, Ring<CarrySlot<S>> ring,
                              State<S>& gradient) {
  for (int chunk = segment.chunks - 1; (chunk = carry_chunks(job, task, segment, chunk, ring, gradient)) >= 0;
       --chunk) {
    carry_tokens_in_memory(job.p, task != Task::map, segment.cursor(chunk).chunk(),
                           tracer_of<S>(job, task, segment.head, segment.step(chunk)), gradient);
    ring.release(), ring.advance();
  }
}

template <class S>
__global__ void __launch_bounds__(S::kMostThreads, 1) carry_kernel(const __grid_constant__ Job job) {
  const Rwkv7Backward& p = job.p;
  const Rwkv7Inputs& in = p.in;
  const TimeSplit& split = job.split;
  const bool summarises = !S::kIsWide || job.traces.dsa == nullptr;
  const Task task = !summarises ? Task::outputs : S::place() < S::places() / 2 ? Task::offset : Task::map;
  const Segment segment(in, split, S::place() - (task == Task::map ? S::places() / 2 : 0));
  const bool is_taken = job.filter.takes(segment.head);
  // This block has no work. Its wait keeps the grid from ending before one that it overlaps.
  if (summarises && blockIdx.x == 0) await_previous_kernel();
  const int width = task == Task::map ? in.key_dim : in.value_dim, consumers = S::consumers_of(width);
  if (!is_taken || !segment.exists() || consumers <= 0) return;
  if ((summarises && segment.is_first()) || (task == Task::map && segment.is_last())) return;

  const Job& shared_job = shared_copy(job);
  const Segment& shared_segment = shared_value(segment);
  auto* slots = dynamic_shared<CarrySlot<S>>();
  if (task == Task::map) clear_slots(slots, job.slots);
  const Ring ring(slots, job.slots, consumers);
  const int warp = uniform_warp_id();
  if (warp >= S::kConsumers) {
    Sources sources = job.sources;
    sources.has_values = task != Task::map;
    sources.has_outliers = job.filter.has_outlier(segment.head);
    const bool saw_outlier = produce<S>(in, shared_job.p.in, sources, segment, -1, ring, warp - S::kConsumers,
                                        blockDim.x / kWarp - S::kConsumers);
    if (saw_outlier && !summarises) job.filter.verdicts[segment.head.index].has_outlier = true;
  }
  if (warp >= consumers) return;

  const auto own = [&](const float* states) {
    return StateMemory::at(states, DType::fp32, segment.head.index, in.key_dim * in.value_dim);
  };
  const auto boundary = [&](int later) { return job.boundaries.state(in, segment.index(in, split, later)); };
  State<S> gradient;
  if (task == Task::map) gradient.set_identity(in.key_dim);
  gradient.load(segment.is_last() ? own(p.dfinal_state) : summarises ? StateMemory{} : boundary(0), in.key_dim, width);
  if (summarises && segment.is_last()) gradient.store(boundary(0), in.key_dim, width);
  carry_through(shared_job, task, shared_segment, ring, gradient);
  const StateMemory to = task == Task::map      ? job.boundaries.map(in, segment.index(in, split))
                         : task == Task::offset ? boundary(-1)
                                                : own(segment.is_first() ? p.dinitial_state : nullptr);
  gradient.store(to, in.key_dim, width);
}

Status launch_job(const Job& job, Config config, Crew crew, int64_t places, bool early_start, Stream stream) {
  const Grid grid{.blocks = places * job.split.heads * config.slices(),
                  .threads = (config.consumers() + crew.producers) * kWarp,
                  .shared_bytes = crew.slots * config.carry_slot_bytes(),
                  .early_start = early_start};
  return with_shape<256>(job.p.in.dtype, config, [&]<class S>(S) {
    static_assert(sizeof(CarrySlot<S>) == S::kConfig.carry_slot_bytes());
    return launch(kernel_name(job.split, false), carry_kernel<S>, grid, stream, job);
  });
}

}  // namespace

Status launch_carry(const Rwkv7Backward& args, const Plan& plan, const Boundaries& boundaries, HeadFilter filter,
                    bool overlaps, Stream stream) {
  const Job job{args, Sources(args), plan.split, boundaries, filter, {}, plan.summary_crew.slots};
  return launch_job(job, plan.config, plan.summary_crew, 2 * plan.split.items, overlaps, stream);
}

Status launch_tracing(const Rwkv7Backward& args, const Plan& plan, const Boundaries& boundaries, HeadFilter filter,
                      const Traces& traces, Stream stream) {
  const Job job{args, Sources(args), plan.split, boundaries, filter, traces, plan.crew.slots};
  return launch_job(job, plan.config, plan.crew, plan.split.items + plan.split.places, filter.is_second_round, stream);
}

}  // namespace warpgauge::rwkv7::chunked
