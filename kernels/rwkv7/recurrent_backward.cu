// The gradients token by token in fp32, for any K, V and type. With G the gradient of the state after a token:
//   G += r do^T;  dr = S' do;  dv = G^T k;  dsa = G^T b;  dk = G v;  db = G sa;  da = S dsa;
//   dw = exp(w) rowsum(G * S);  G <- diag(exp(w)) G + a dsa^T
//
// A block walks its head's segments backwards. It replays a segment from its checkpoint, keeping every fourth state,
// and then rebuilds four states at a time in registers. Wide states are taken in tiles of columns, one after another.
#include "rwkv7/kernels.cuh"
#include "rwkv7/states.cuh"

namespace warpgauge::rwkv7 {
namespace {

constexpr int kThreads = 256;
constexpr int kKeyLanes = 16;
constexpr int kPatch = 16;  // State elements per thread.
constexpr int kGroup = 4;

__host__ __device__ constexpr int padded_keys(int key_dim) { return key_dim <= 64 ? 64 : key_dim <= 128 ? 128 : 256; }
__host__ __device__ constexpr int tile_columns(int keys) { return kThreads * kPatch / keys; }

// The state's gradient between segments, then sums over column tiles for one segment.
__host__ __device__ int64_t scratch_per_head(const Rwkv7Inputs& in) {
  const bool tiled = in.value_dim > tile_columns(padded_keys(in.key_dim));
  return in.key_dim * (in.value_dim + (tiled ? kSegment * kGradients : 0));
}

template <class T, int kKeys>
class Walker {
 public:
  static constexpr int kColumns = tile_columns(kKeys);
  // Tokens whose channel gradients are finished together, as far as shared memory allows.
  static constexpr int kBatch = kKeys <= 128 ? kGroup : 1;
  struct Shared {
    Channel channels[kGroup][kKeys];
    float v[kGroup][kColumns], d_o[kGroup][kColumns];
    float partial[kBatch][kThreads / kWarp][kGradients][kKeys];
  };

  __device__ Walker(const Rwkv7Backward& p, float* scratch)
      : p_(p),
        in_(p.in),
        head_(p.in, blockIdx.x),
        shared_(*dynamic_shared<Shared>()),
        scratch_(scratch + blockIdx.x * scratch_per_head(p.in)) {}

  __device__ void run() {
    zero_padding_gradients<T>(p_, head_);
    const int64_t state_size = in_.key_dim * in_.value_dim;
    const int last = max(head_.length - 1, 0) / kSegment * kSegment;
    for (int step = last; step >= 0; step -= kSegment) {
      for (first_col_ = 0; first_col_ < in_.value_dim; first_col_ += kColumns) {
        Patch gradient = step == last ? load(p_.dfinal_state, head_.index * state_size) : load(scratch_, 0);
        if (head_.length > 0)
          walk_segment(
              step, load(static_cast<const float*>(p_.checkpoints.data), head_.checkpoint(step, kSegment) * state_size),
              gradient);
        if (step > 0)
          store(gradient, scratch_);
        else if (p_.dinitial_state != nullptr)
          store(gradient, p_.dinitial_state + head_.index * state_size);
      }
    }
  }

 private:
  static constexpr int kRows = kKeys / kKeyLanes;
  static constexpr int kCols = kPatch / kRows;
  struct Patch {
    float of[kRows][kCols];
  };
  struct Columns {
    float of[kCols];
  };

  __device__ static int channel(int i) { return i * kKeyLanes + threadIdx.x % kKeyLanes; }
  __device__ static int column(int j) { return threadIdx.x / kKeyLanes * kCols + j; }

  template <class Visit>
  __device__ static void for_each(Visit visit) {
#pragma unroll
    for (int at = 0; at < kPatch; ++at) visit(at / kCols, at % kCols);
  }

  __device__ bool exists(int i, int j) const {
    return channel(i) < in_.key_dim && first_col_ + column(j) < in_.value_dim;
  }
  __device__ int position(int i, int j) const { return channel(i) * in_.value_dim + first_col_ + column(j); }

  __device__ Patch load(const float* from, int64_t offset) const {
    Patch patch;
    for_each(
        [&](int i, int j) { patch.of[i][j] = from != nullptr && exists(i, j) ? from[offset + position(i, j)] : 0; });
    return patch;
  }

  __device__ void store(const Patch& patch, float* to) const {
    for_each([&](int i, int j) {
      if (exists(i, j)) to[position(i, j)] = patch.of[i][j];
    });
  }

  __device__ void stage(int first_step) {
    __syncthreads();
    for (int at = threadIdx.x; at < kGroup * kKeys; at += kThreads) {
      const int step = first_step + at / kKeys;
      shared_.channels[at / kKeys][at % kKeys] =
          step < head_.length ? load_channel<T>(in_, head_.row(step), at % kKeys) : Channel{};
    }
    if (threadIdx.x < kGroup * kColumns) {
      const int token = threadIdx.x / kColumns, col = threadIdx.x % kColumns;
      const bool present = first_step + token < head_.length && first_col_ + col < in_.value_dim;
      const int64_t at = head_.row(first_step + token) * in_.value_dim + first_col_ + col;
      shared_.v[token][col] = present ? load_as<T>(in_.v, at) : 0;
      shared_.d_o[token][col] = present ? load_as<T>(p_.d_o, at) : 0;
    }
    __syncthreads();
  }

  __device__ Columns project(const Patch& patch, int token, float Channel::*weight) const {
    Columns sums{};
    for_each([&](int i, int j) { sums.of[j] += shared_.channels[token][channel(i)].*weight * patch.of[i][j]; });
#pragma unroll
    for (float& sum : sums.of) sum = lanes_sum(sum, kKeyLanes);
    return sums;
  }

  __device__ Patch advanced(const Patch& state, int token, const Columns& sa) const {
    Patch next;
    for_each([&](int i, int j) {
      next.of[i][j] =
          shared_.channels[token][channel(i)].advanced(state.of[i][j], sa.of[j], shared_.v[token][column(j)]);
    });
    return next;
  }

  __device__ void walk_segment(int first_step, Patch state, Patch& gradient) {
    const int groups = (min(kSegment, head_.length - first_step) + kGroup - 1) / kGroup;
    Patch group_starts[kSegment / kGroup];  // In local memory.
    group_starts[0] = state;
#pragma unroll 1
    for (int group = 1; group < groups; ++group) {
      stage(first_step + (group - 1) * kGroup);
#pragma unroll 1
      for (int token = 0; token < kGroup; ++token) state = advanced(state, token, project(state, token, &Channel::a));
      group_starts[group] = state;
    }
#pragma unroll 1
    for (int group = groups - 1; group >= 0; --group) {
      const int step = first_step + group * kGroup;
      stage(step);
      Patch states[kGroup + 1] = {group_starts[group]};
      Columns sa[kGroup];
#pragma unroll
      for (int token = 0; token < kGroup; ++token) {
        sa[token] = project(states[token], token, &Channel::a);
        states[token + 1] = advanced(states[token], token, sa[token]);
      }
#pragma unroll
      for (int token = kGroup - 1; token >= 0; --token) {
        if (step + token >= head_.length) continue;
        step_back(step + token, token, states[token], states[token + 1], sa[token], gradient);
        if (token % kBatch == 0) gather_channel_gradients(step + token);
      }
    }
  }

  __device__ void step_back(int step, int token, const Patch& before, const Patch& after, const Columns& sa,
                            Patch& gradient) {
    const Channel* channels = shared_.channels[token];
    for_each([&](int i, int j) { gradient.of[i][j] += channels[channel(i)].r * shared_.d_o[token][column(j)]; });
    const Columns dv = project(gradient, token, &Channel::k);
    const Columns dsa = project(gradient, token, &Channel::b);
#pragma unroll
    for (int j = 0; j < kCols; ++j) {
      if (channel(0) == 0 && exists(0, j))
        static_cast<T*>(p_.dv)[head_.row(step) * in_.value_dim + first_col_ + column(j)] = dv.of[j];
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const Channel mine = channels[channel(i)];
      float sums[kGradients] = {};
#pragma unroll
      for (int j = 0; j < kCols; ++j) {
        float& element = gradient.of[i][j];
        sums[kR] += after.of[i][j] * shared_.d_o[token][column(j)];
        sums[kW] += element * before.of[i][j];
        sums[kK] += element * shared_.v[token][column(j)];
        sums[kA] += before.of[i][j] * dsa.of[j];
        sums[kB] += element * sa.of[j];
        element = fmaf(mine.a, dsa.of[j], mine.decayed(element));
      }
      sums[kW] *= mine.decay;
#pragma unroll
      for (int kind = 0; kind < kGradients; ++kind) {
        const float sum = strided_sum(sums[kind], kKeyLanes);
        if (lane_id() < kKeyLanes) shared_.partial[token % kBatch][warp_id()][kind][channel(i)] = sum;
      }
    }
  }

  // Adds up the warps' shares, and the earlier column tiles', in a fixed order.
  __device__ void gather_channel_gradients(int first_step) {
    const bool last_tile = first_col_ + kColumns >= in_.value_dim;
    __syncthreads();
#pragma unroll
    for (int first = 0; first < kBatch * kKeys; first += kThreads) {
      const int token = (first + threadIdx.x) / kKeys, key = threadIdx.x % kKeys, step = first_step + token;
      if (key >= in_.key_dim || step >= head_.length) continue;
      float* carried = scratch_ + in_.key_dim * (in_.value_dim + step % kSegment * kGradients) + key;
      float sums[kGradients];
#pragma unroll
      for (int kind = 0; kind < kGradients; ++kind) sums[kind] = first_col_ > 0 ? carried[kind * in_.key_dim] : 0;
#pragma unroll
      for (int kind = 0; kind < kGradients; ++kind) {
#pragma unroll
        for (const auto& of_warp : shared_.partial[token]) sums[kind] += of_warp[kind][key];
        if (!last_tile) carried[kind * in_.key_dim] = sums[kind];
      }
      if (last_tile) store_channel_gradients<T>(p_, head_.row(step), key, sums);
    }
    __syncthreads();
  }

  const Rwkv7Backward& p_;
  const Rwkv7Inputs& in_;
  const Head head_;
  Shared& shared_;
  float* scratch_;
  int first_col_ = 0;
};

template <class T, int kKeys>
__global__ void __launch_bounds__(kThreads) backward_kernel(const __grid_constant__ Rwkv7Backward p, float* scratch) {
  Walker<T, kKeys>(p, scratch).run();
}

template <class T, int kKeys>
Status launch_sized(const Rwkv7Backward& args, float* scratch, Stream stream) {
  return launch("recurrent", backward_kernel<T, kKeys>,
                {args.in.sequences * args.in.heads, kThreads, sizeof(typename Walker<T, kKeys>::Shared)}, stream, args,
                scratch);
}

}  // namespace

size_t recurrent_backward_scratch(const Rwkv7Inputs& in) {
  return round_up(in.sequences * in.heads * scratch_per_head(in) * sizeof(float), 256);
}

Status launch_recurrent(const Rwkv7Backward& args, float* scratch, Stream stream) {
  return with_type(args.in.dtype, [&]<class T>(T) {
    if (padded_keys(args.in.key_dim) == 64) return launch_sized<T, 64>(args, scratch, stream);
    return padded_keys(args.in.key_dim) == 128 ? launch_sized<T, 128>(args, scratch, stream)
                                               : launch_sized<T, 256>(args, scratch, stream);
  });
}

}  // namespace warpgauge::rwkv7
