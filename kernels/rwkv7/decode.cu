// One token for each sequence: S <- diag(exp(w)) S + b (a^T S) + k v^T, and o = r^T S.
//
// The state is all the traffic. A block loads up to 64 of its columns into registers with contiguous 16-byte accesses
// before it does anything else, and stores them as soon as a^T S is known.
#include "rwkv7/kernels.cuh"

namespace warpgauge::rwkv7 {
namespace {

constexpr int kColumns = 64;
constexpr int kColumnLanes = kColumns / 4;
using Quad = Vector<float>;

template <class T, int kThreads, int kRows>
__global__ void __launch_bounds__(kThreads) decode_kernel(const Rwkv7Forward p, unsigned column_tiles) {
  constexpr int kRowLanes = kThreads / kColumnLanes;
  constexpr int kWarps = kThreads / kWarp;
  static_assert(kRowLanes * kRows <= kThreads, "a thread loads at most one channel");
  __shared__ Channel channels[kRowLanes * kRows];
  __shared__ Quad partial_sa[kWarps][kColumnLanes], partial_o[kWarps][kColumnLanes];
  const Rwkv7Inputs& in = p.in;
  const int64_t head = blockIdx.x / column_tiles;
  const int column_lane = threadIdx.x % kColumnLanes;
  const int col = blockIdx.x % column_tiles * kColumns + column_lane * 4;
  const auto channel = [&](int i) { return i * kRowLanes + threadIdx.x / kColumnLanes; };
  const auto exists = [&](int i) { return channel(i) < in.key_dim && col < in.value_dim; };
  const auto position = [&](int i) { return (head * in.key_dim + channel(i)) * in.value_dim + col; };
  await_previous_kernel();

  Quad state[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i)
    state[i] = in.initial_state != nullptr && exists(i) ? Quad::load(in.initial_state + position(i)) : Quad{};
  T v[4] = {};
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    if (col < in.value_dim) v[j] = static_cast<const T*>(in.v)[head * in.value_dim + col + j];
  }
  if (threadIdx.x < kRowLanes * kRows) channels[threadIdx.x] = load_channel<T>(in, head, threadIdx.x);
  __syncthreads();

  const auto share_column_sums = [&](Quad(*partial)[kColumnLanes], float Channel::*weight) {
    const Quad sums = Quad::from([&](int j) {
      float sum = 0;
#pragma unroll
      for (int i = 0; i < kRows; ++i) sum += channels[channel(i)].*weight * state[i][j];
      return strided_sum(sum, kColumnLanes);
    });
    if (lane_id() < kColumnLanes) partial[warp_id()][column_lane] = sums;
    __syncthreads();
  };
  const auto column_sums = [&](Quad(*partial)[kColumnLanes]) {
    Quad sums = partial[0][column_lane];
#pragma unroll
    for (int warp = 1; warp < kWarps; ++warp) {
      const Quad part = Quad::load(&partial[warp][column_lane]);
      sums = Quad::from([&](int j) { return sums[j] + part[j]; });
    }
    return sums;
  };

  share_column_sums(partial_sa, &Channel::a);
  const Quad sa = column_sums(partial_sa);
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const Channel mine = channels[channel(i)];
    state[i] = Quad::from([&](int j) { return mine.advanced(state[i][j], sa[j], v[j]); });
    if (p.final_state != nullptr && exists(i)) state[i].store(p.final_state + position(i));
  }
  share_column_sums(partial_o, &Channel::r);
  if (threadIdx.x >= kColumnLanes || col >= in.value_dim) return;
  const Quad o = column_sums(partial_o);
#pragma unroll
  for (int j = 0; j < 4; ++j) static_cast<T*>(p.o)[head * in.value_dim + col + j] = o[j];
}

}  // namespace

Status launch_decode(const Rwkv7Forward& args, Stream stream) {
  const unsigned tiles = ceil_div(args.in.value_dim, kColumns);
  const Grid grid{.blocks = args.in.sequences * args.in.heads * tiles, .threads = 256, .early_start = true};
  return with_type(args.in.dtype, [&]<class T>(T) {
    const auto wide = args.in.key_dim <= 128 ? decode_kernel<T, 256, 8> : decode_kernel<T, 256, 16>;
    return launch("decode", args.in.key_dim <= 64 ? decode_kernel<T, 256, 4> : wide, grid, stream, args, tiles);
  });
}

}  // namespace warpgauge::rwkv7
