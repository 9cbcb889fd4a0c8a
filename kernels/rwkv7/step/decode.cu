// One token for each sequence: S <- diag(exp(w)) S + b (a^T S) + k v^T, and o = r^T S.
//
// The state is all the traffic. A block loads up to 64 of its columns into registers with contiguous 16-byte accesses
// before it does anything else, and stores them as soon as a^T S is known.
#include "rwkv7/kernels.cuh"
#include "rwkv7/states.cuh"

namespace warpgauge::rwkv7 {
namespace {

constexpr int kColumns = 64;
constexpr int kRowLanes = 16;

template <class State>
constexpr int kThreads = kRowLanes* kColumns / Vector<State>::kSize;

// For each multiprocessor. An fp32 state is large enough to keep the memory busy by itself.
template <class State>
constexpr int kBlocksAhead = sizeof(State) == 2 ? 2 : 0;

template <class T, class State, int kRows>
__global__ void __launch_bounds__(kThreads<State>)
    decode_kernel(const __grid_constant__ Rwkv7Forward p, unsigned column_tiles, unsigned lookahead) {
  using Stored = Vector<State>;
  constexpr int kEach = Stored::kSize;
  constexpr int kColumnLanes = kColumns / kEach;
  constexpr int kWarps = kThreads<State> / kWarp;
  __shared__ Channel channels[kRowLanes * kRows];
  __shared__ __align__(16) float partial_sa[kWarps][kColumns], partial_o[kWarps][kColumns];
  const Rwkv7Inputs& in = p.in;
  const Head head(in, blockIdx.x / column_tiles);
  const int first_col = blockIdx.x % column_tiles * kColumns, own_col = threadIdx.x % kColumnLanes * kEach,
            col = first_col + own_col;
  const auto channel = [&](int i) { return i * kRowLanes + threadIdx.x / kColumnLanes; };
  const auto exists = [&](StateMemory memory, int i) {
    return memory.data != nullptr && channel(i) < in.key_dim && col < in.value_dim;
  };
  const auto place = [&](StateMemory memory, int i) {
    return static_cast<State*>(memory.data) + (channel(i) * in.value_dim + col);
  };
  await_previous_kernel();

  const HeadStates states(p, head);
  Stored stored[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i)
    stored[i] = exists(states.initial, i) ? Stored::load(place(states.initial, i)) : Stored{};
  if (threadIdx.x == kThreads<State> - 1 && first_col == 0) prefetch_later_state<State>(p, head, lookahead);
  T v[kEach] = {};
#pragma unroll
  for (int j = 0; j < kEach; ++j) {
    if (col < in.value_dim) v[j] = static_cast<const T*>(in.v)[head.index * in.value_dim + col + j];
  }
#pragma unroll
  for (int first = 0; first < kRowLanes * kRows; first += kThreads<State>) {
    if (first + threadIdx.x < kRowLanes * kRows)
      channels[first + threadIdx.x] = load_channel<T>(in, head.index, first + threadIdx.x);
  }
  __syncthreads();

  const auto share = [&](float(&partial)[kWarps][kColumns], const float(&sums)[kEach]) {
#pragma unroll
    for (int first = 0; first < kEach; first += 4) {
      const auto quad = Vector<float>::from([&](int j) { return strided_sum(sums[first + j], kColumnLanes); });
      if (lane_id() < kColumnLanes) quad.store(&partial[warp_id()][own_col + first]);
    }
    __syncthreads();
  };
  float sa[kEach] = {}, o[kEach] = {};
#pragma unroll
  for (int at = 0; at < kRows * kEach; ++at)
    sa[at % kEach] += channels[channel(at / kEach)].a * stored[at / kEach][at % kEach];
  share(partial_sa, sa);
#pragma unroll
  for (int at = 0; at < kWarps * kEach; ++at) {
    const int j = at % kEach;
    sa[j] = (at < kEach ? 0 : sa[j]) + Vector<float>::load(&partial_sa[at / kEach][own_col + j / 4 * 4])[j % 4];
  }
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const Channel mine = channels[channel(i)];
    const Stored next = Stored::from([&](int j) {
      const float element = mine.advanced(stored[i][j], sa[j], v[j]);
      o[j] += mine.r * element;
      return element;
    });
    if (exists(states.final, i)) next.store(place(states.final, i));
  }
  share(partial_o, o);
  if (threadIdx.x >= kColumns || first_col + threadIdx.x >= in.value_dim) return;
  float sum = 0;
#pragma unroll
  for (const auto& of_warp : partial_o) sum += of_warp[threadIdx.x];
  static_cast<T*>(p.o)[head.index * in.value_dim + first_col + threadIdx.x] = states.skipped ? 0 : sum;
}

}  // namespace

Status launch_decode(const Rwkv7Forward& args, Stream stream) {
  const unsigned tiles = ceil_div(args.in.value_dim, kColumns);
  return with_type(args.in.dtype, [&]<class T>(T) {
    return with_type(args.pool.slots == nullptr ? DType::fp32 : args.pool.dtype, [&]<class State>(State) {
      const Grid grid{
          .blocks = args.in.sequences * args.in.heads * tiles, .threads = kThreads<State>, .early_start = true};
      const auto wide = args.in.key_dim <= 128 ? decode_kernel<T, State, 8> : decode_kernel<T, State, 16>;
      return launch("decode", args.in.key_dim <= 64 ? decode_kernel<T, State, 4> : wide, grid, stream, args, tiles,
                    static_cast<unsigned>(current_device().multiprocessors * kBlocksAhead<State>) / tiles);
    });
  });
}

}  // namespace warpgauge::rwkv7
