// Each token is a few cuBLAS calls, batched over all sequences and heads. Sequences that have ended get tokens that
// change nothing. To cuBLAS a state is a column-major (V, K) matrix.
#include "baselines/support.cuh"
#include "rwkv7/problem.cuh"

namespace warpgauge::baselines {
namespace {

using namespace rwkv7;

constexpr int64_t kInterval = 64;

// One token of every head, in fp32. Pairs such as `bk` are two columns per head.
struct Vectors {
  float *r, *decay, *a, *bk, *sa_v, *o;
  float *dr, *da, *dbk, *dsa_dv;
};

template <class T>
__global__ void gather_kernel(const __grid_constant__ Rwkv7Inputs in, const void* d_o, int step, Vectors to) {
  const Head head(in, blockIdx.x);
  const bool live = step < head.length;
  const int64_t keys = head.index * in.key_dim, values = head.index * in.value_dim;
  const int at = threadIdx.x;
  if (at < in.key_dim) {
    const Channel channel = live ? load_channel<T>(in, head.row(step), at) : Channel{};
    to.r[keys + at] = channel.r;
    to.decay[keys + at] = channel.decay;
    to.a[keys + at] = channel.a;
    to.bk[2 * keys + at] = channel.b;
    to.bk[2 * keys + in.key_dim + at] = channel.k;
  }
  if (at >= in.value_dim) return;
  to.sa_v[2 * values + in.value_dim + at] = live ? load_as<T>(in.v, head.row(step) * in.value_dim + at) : 0;
  if (d_o != nullptr) to.o[values + at] = live ? load_as<T>(d_o, head.row(step) * in.value_dim + at) : 0;
}

template <class T>
__global__ void output_kernel(const __grid_constant__ Rwkv7Forward p, int step, Vectors from) {
  const Head head(p.in, blockIdx.x);
  if (step < head.length && threadIdx.x < p.in.value_dim) {
    static_cast<T*>(p.o)[head.row(step) * p.in.value_dim + threadIdx.x] =
        from.o[head.index * p.in.value_dim + threadIdx.x];
  }
}

// Also forms dw, a row sum of an elementwise product.
template <class T>
__global__ void gradients_kernel(const __grid_constant__ Rwkv7Backward p, int step, Vectors from, const float* before,
                                 const float* gradient) {
  [[maybe_unused]] __shared__ float dw[kRwkv7LargestHead];
  const Rwkv7Inputs& in = p.in;
  const Head head(in, blockIdx.x);
  if (step >= head.length) return;
  const int64_t keys = head.index * in.key_dim;
  for (int channel = warp_id(); channel < in.key_dim; channel += kThreads / kWarp) {
    float sum = 0;
    for (int col = lane_id(); col < in.value_dim; col += kWarp)
      sum += before[(keys + channel) * in.value_dim + col] * gradient[(keys + channel) * in.value_dim + col];
    sum = lanes_sum(sum);
    if (lane_id() == 0) dw[channel] = sum * from.decay[keys + channel];
  }
  __syncthreads();
  const int at = threadIdx.x;
  if (at < in.value_dim)
    static_cast<T*>(p.dv)[head.row(step) * in.value_dim + at] = from.dsa_dv[(2 * head.index + 1) * in.value_dim + at];
  if (at < in.key_dim) {
    store_channel_gradients<T>(p, head.row(step), at,
                               {from.dr[keys + at], dw[at], from.dbk[2 * keys + in.key_dim + at], from.da[keys + at],
                                from.dbk[2 * keys + at]});
  }
}

template <class T>
class Batch {
 public:
  Batch(const Rwkv7Inputs& in, const Context& context)
      : in_(in),
        context_(context),
        heads_(in.sequences * in.heads),
        k_(in.key_dim),
        v_(in.value_dim),
        arena_(context.workspace.data) {
    const auto keys = [&](int count) { return arena_.take(heads_ * k_ * count); };
    const auto values = [&](int count) { return arena_.take(heads_ * v_ * count); };
    vectors_ = {keys(1), keys(1), keys(1), keys(2), values(2), values(1), keys(1), keys(1), keys(2), values(2)};
  }

  size_t bytes_with(int64_t states) const {
    return arena_.used() + round_up(states * heads_ * k_ * v_ * sizeof(float), 256);
  }

  Status forward(const Rwkv7Forward& p) {
    float* state = p.final_state != nullptr ? p.final_state : states(1);
    copy(state, in_.initial_state);
    for (int step = 0; step < context_.longest_sequence; ++step) {
      advance(step, state, state);
      times_vector(CUBLAS_OP_N, state, vectors_.r, k_, vectors_.o, v_);
      steps_.blocks(output_kernel<T>, heads_, p, step, vectors_);
    }
    return steps_.status();
  }

  int64_t backward_states() const {
    return ceil_div(context_.longest_sequence, kInterval) + std::min(kInterval, context_.longest_sequence) + 2;
  }

  Status backward(const Rwkv7Backward& p) {
    const int64_t length = context_.longest_sequence;
    float* gradient = states(backward_states());
    const auto checkpoint = [&](int64_t step) { return gradient + (1 + step / kInterval) * heads_ * k_ * v_; };
    const auto state = [&](int64_t token) { return checkpoint(round_up(length, kInterval) + token * kInterval); };
    copy(state(0), in_.initial_state);
    for (int step = 0; step < length; ++step) {
      if (step % kInterval == 0) copy(checkpoint(step), state(0));
      advance(step, state(0), state(0));
    }
    copy(gradient, p.dfinal_state);
    for (int first = round_up(length, kInterval) - kInterval; first >= 0; first -= kInterval) {
      const int count = std::min(kInterval, length - first);
      copy(state(0), checkpoint(first));
      for (int token = 0; token < count; ++token) advance(first + token, state(token), state(token + 1));
      for (int token = count - 1; token >= 0; --token)
        step_back(p, first + token, state(token), state(token + 1), gradient);
    }
    if (p.dinitial_state != nullptr) copy(p.dinitial_state, gradient);
    return steps_.status();
  }

 private:
  float* states(int64_t count) { return arena_.take(count * heads_ * k_ * v_); }

  void copy(float* to, const float* from) {
    const size_t bytes = heads_ * k_ * v_ * sizeof(float);
    if (from == nullptr)
      steps_(cudaMemsetAsync(to, 0, bytes, context_.stream));
    else if (from != to)
      steps_(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, context_.stream));
  }

  void times_vector(cublasOperation_t state_is, const float* state, const float* x, int64_t x_stride, float* y,
                    int64_t y_stride) {
    steps_(cublasSgemvStridedBatched(context_.cublas, state_is, v_, k_, &kOne, state, v_, k_ * v_, x, 1, x_stride,
                                     &kZero, y, 1, y_stride, heads_));
  }

  void times_pair(cublasOperation_t state_is, const float* state, const float* x, float* y) {
    const int64_t rows = state_is == CUBLAS_OP_N ? v_ : k_, inner = k_ + v_ - rows;
    steps_(cublasSgemmStridedBatched(context_.cublas, state_is, CUBLAS_OP_N, rows, 2, inner, &kOne, state, v_, k_ * v_,
                                     x, inner, 2 * inner, &kZero, y, rows, 2 * rows, heads_));
  }

  void add_outer(float* state, const float* values, int64_t values_stride, const float* keys, int rank) {
    steps_(cublasSgemmStridedBatched(context_.cublas, CUBLAS_OP_N, CUBLAS_OP_T, v_, k_, rank, &kOne, values, v_,
                                     values_stride, keys, k_, rank * k_, &kOne, state, v_, k_ * v_, heads_));
  }

  void decay(const float* before, float* after) {
    steps_(
        cublasSdgmm_64(context_.cublas, CUBLAS_SIDE_RIGHT, v_, heads_ * k_, before, v_, vectors_.decay, 1, after, v_));
  }

  void begin_token(int step, const void* d_o, const float* before) {
    steps_.blocks(gather_kernel<T>, heads_, in_, d_o, step, vectors_);
    times_vector(CUBLAS_OP_N, before, vectors_.a, k_, vectors_.sa_v, 2 * v_);
  }

  void advance(int step, const float* before, float* after) {
    begin_token(step, nullptr, before);
    decay(before, after);
    add_outer(after, vectors_.sa_v, 2 * v_, vectors_.bk, 2);
  }

  void step_back(const Rwkv7Backward& p, int step, const float* before, const float* after, float* gradient) {
    begin_token(step, p.d_o, before);
    add_outer(gradient, vectors_.o, v_, vectors_.r, 1);
    times_vector(CUBLAS_OP_T, after, vectors_.o, v_, vectors_.dr, k_);
    times_pair(CUBLAS_OP_N, gradient, vectors_.bk, vectors_.dsa_dv);
    times_pair(CUBLAS_OP_T, gradient, vectors_.sa_v, vectors_.dbk);
    times_vector(CUBLAS_OP_T, before, vectors_.dsa_dv, 2 * v_, vectors_.da, k_);
    steps_.blocks(gradients_kernel<T>, heads_, p, step, vectors_, before, gradient);
    decay(gradient, gradient);
    add_outer(gradient, vectors_.dsa_dv, 2 * v_, vectors_.a, 1);
  }

  const Rwkv7Inputs& in_;
  const Context& context_;
  int64_t heads_, k_, v_;
  Arena arena_;
  Vectors vectors_{};
  Steps steps_{"batched_per_token", context_.stream};
};

}  // namespace

size_t cublas_workspace(const Rwkv7Forward& p, const Context& context) {
  return Batch<float>(p.in, context).bytes_with(1);
}

size_t cublas_workspace(const Rwkv7Backward& p, const Context& context) {
  const Batch<float> batch(p.in, context);
  return batch.bytes_with(batch.backward_states());
}

Status with_cublas(const Rwkv7Forward& p, const Context& context) {
  if (p.in.sequences * p.in.heads == 0) return nothing_to_do();
  return with_type(p.in.dtype, [&]<class T>(T) { return Batch<T>(p.in, context).forward(p); });
}

Status with_cublas(const Rwkv7Backward& p, const Context& context) {
  if (p.in.sequences * p.in.heads == 0) return nothing_to_do();
  return with_type(p.in.dtype, [&]<class T>(T) { return Batch<T>(p.in, context).backward(p); });
}

}  // namespace warpgauge::baselines
