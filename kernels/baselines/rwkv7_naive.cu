// A block per head, a thread per value column, and the state in global memory.
#include "baselines/support.cuh"
#include "rwkv7/problem.cuh"

namespace warpgauge::baselines {
namespace {

using namespace rwkv7;

constexpr int kInterval = 64;

__host__ __device__ int64_t state_size(const Rwkv7Inputs& in) { return in.key_dim * in.value_dim; }
// The states of one interval, and the gradient of the state.
__host__ __device__ int64_t states_per_head(const Rwkv7Inputs& in) {
  return (in.tokens < kInterval ? in.tokens : kInterval) + 2;
}
int threads_for(const Rwkv7Inputs& in) { return round_up(in.value_dim, kWarp); }

template <class T>
struct Stepper {
  const Rwkv7Inputs& in;
  Head head;
  Channel* channels;

  __device__ bool has_column() const { return threadIdx.x < in.value_dim; }
  __device__ int at(int channel) const { return channel * in.value_dim + threadIdx.x; }
  __device__ int64_t value_at(int step) const { return head.row(step) * in.value_dim + threadIdx.x; }

  __device__ void copy(float* to, const float* from) const {
    for (int channel = 0; channel < in.key_dim && has_column(); ++channel)
      to[at(channel)] = from == nullptr ? 0 : from[at(channel)];
  }

  __device__ void stage(int step) const {
    __syncthreads();
    for (int channel = threadIdx.x; channel < in.key_dim; channel += blockDim.x)
      channels[channel] = load_channel<T>(in, head.row(step), channel);
    __syncthreads();
  }

  __device__ float project(const float* state, float Channel::*weight) const {
    double sum = 0;  // A running sum in fp32 loses fp32's tolerance where a wide head's terms cancel.
    for (int channel = 0; channel < in.key_dim; ++channel) sum += channels[channel].*weight * state[at(channel)];
    return sum;
  }

  // Returns o.
  __device__ float advance(int step, const float* before, float* after) const {
    stage(step);
    if (!has_column()) return 0;
    const float sa = project(before, &Channel::a), v = load_as<T>(in.v, value_at(step));
    float o = 0;
    for (int channel = 0; channel < in.key_dim; ++channel)
      o += channels[channel].r * (after[at(channel)] = channels[channel].advanced(before[at(channel)], sa, v));
    return o;
  }
};

template <class Value>
__device__ Value* state_of(Value* states, const Rwkv7Inputs& in, int64_t index) {
  return states == nullptr ? nullptr : states + index * state_size(in);
}

template <class T>
__global__ void forward_kernel(const __grid_constant__ Rwkv7Forward p, float* states) {
  __shared__ Channel channels[kRwkv7LargestHead];
  const Stepper<T> stepper{p.in, Head(p.in, blockIdx.x), channels};
  float* state = state_of(states, p.in, blockIdx.x);
  stepper.copy(state, state_of(p.in.initial_state, p.in, blockIdx.x));
  for (int step = 0; step < stepper.head.length; ++step) {
    if (p.checkpoints.data != nullptr && step % kInterval == 0 && step > 0)
      stepper.copy(state_of(static_cast<float*>(p.checkpoints.data), p.in, stepper.head.checkpoint(step, kInterval)),
                   state);
    const float o = stepper.advance(step, state, state);
    if (p.o != nullptr && stepper.has_column()) static_cast<T*>(p.o)[stepper.value_at(step)] = o;
  }
}

template <class T>
__device__ void step_back(const Rwkv7Backward& p, const Stepper<T>& stepper, int step, const float* before,
                          float* gradient) {
  __shared__ float4 columns[kRwkv7LargestHead];  // do, v, sa and dsa
  const Rwkv7Inputs& in = p.in;
  const Channel* channels = stepper.channels;
  stepper.stage(step);
  if (stepper.has_column()) {
    const float d_o = load_as<T>(p.d_o, stepper.value_at(step));
    for (int channel = 0; channel < in.key_dim; ++channel) gradient[stepper.at(channel)] += channels[channel].r * d_o;
    static_cast<T*>(p.dv)[stepper.value_at(step)] = stepper.project(gradient, &Channel::k);
    columns[threadIdx.x] = {d_o, load_as<T>(in.v, stepper.value_at(step)), stepper.project(before, &Channel::a),
                            stepper.project(gradient, &Channel::b)};
  }
  __syncthreads();
  for (int channel = warp_id(); channel < in.key_dim; channel += blockDim.x / kWarp) {
    const Channel mine = channels[channel];
    float sums[kGradients] = {};
    for (int col = lane_id(); col < in.value_dim; col += kWarp) {
      const auto [d_o, v, sa, dsa] = columns[col];
      const float state = before[channel * in.value_dim + col];
      float& element = gradient[channel * in.value_dim + col];
      sums[kR] += mine.advanced(state, sa, v) * d_o;
      sums[kW] += mine.decay * element * state;
      sums[kK] += element * v;
      sums[kA] += state * dsa;
      sums[kB] += element * sa;
      element = mine.decayed(element) + mine.a * dsa;
    }
    for (float& sum : sums) sum = lanes_sum(sum);
    if (lane_id() == 0) store_channel_gradients<T>(p, stepper.head.row(step), channel, sums);
  }
  __syncthreads();
}

template <class T>
__global__ void backward_kernel(const __grid_constant__ Rwkv7Backward p, float* scratch) {
  __shared__ Channel channels[kRwkv7LargestHead];
  const Stepper<T> stepper{p.in, Head(p.in, blockIdx.x), channels};
  float* gradient = state_of(scratch, p.in, blockIdx.x * states_per_head(p.in));
  const auto state = [&](int index) { return state_of(gradient, p.in, index + 1); };
  stepper.copy(gradient, state_of(p.dfinal_state, p.in, blockIdx.x));
  for (int first = round_up(stepper.head.length, kInterval) - kInterval; first >= 0; first -= kInterval) {
    const int count = min(kInterval, stepper.head.length - first);
    stepper.copy(state(0), first == 0 ? state_of(p.in.initial_state, p.in, blockIdx.x)
                                      : state_of(static_cast<const float*>(p.checkpoints.data), p.in,
                                                 stepper.head.checkpoint(first, kInterval)));
    for (int token = 0; token + 1 < count; ++token) stepper.advance(first + token, state(token), state(token + 1));
    for (int token = count - 1; token >= 0; --token) step_back(p, stepper, first + token, state(token), gradient);
  }
  if (p.dinitial_state != nullptr) stepper.copy(state_of(p.dinitial_state, p.in, blockIdx.x), gradient);
}

int64_t scratch_floats(const Rwkv7Inputs& in) { return in.sequences * in.heads * states_per_head(in) * state_size(in); }

}  // namespace

size_t naive_workspace(const Rwkv7Forward& p) { return p.in.sequences * p.in.heads * state_size(p.in) * sizeof(float); }

size_t naive_workspace(const Rwkv7Backward& p) {
  return (scratch_floats(p.in) + checkpoint_slots(p.in, kInterval) * p.in.heads * state_size(p.in)) * sizeof(float);
}

Status naive(const Rwkv7Forward& p, const Context& context) {
  float* states = p.final_state != nullptr ? p.final_state : static_cast<float*>(context.workspace.data);
  return with_type(p.in.dtype, [&]<class T>(T) {
    return launch("thread_per_column", forward_kernel<T>, {p.in.sequences * p.in.heads, threads_for(p.in)},
                  context.stream, p, states);
  });
}

Status naive(const Rwkv7Backward& args, const Context& context) {
  float* scratch = static_cast<float*>(context.workspace.data);
  Rwkv7Backward p = args;
  p.checkpoints.data = scratch + scratch_floats(p.in);
  const Status status = naive(Rwkv7Forward{.in = p.in, .checkpoints = p.checkpoints}, context);
  if (!status.ok()) return status;
  return with_type(p.in.dtype, [&]<class T>(T) {
    return launch("thread_per_column", backward_kernel<T>, {p.in.sequences * p.in.heads, threads_for(p.in)},
                  context.stream, p, scratch);
  });
}

}  // namespace warpgauge::baselines
