// Joins the segments of a split sequence in fp32: the next one starts from M S + N, where N already lies in its place.
//
// Columns are independent, so a block takes eight. Four lanes share a row of M, and fetch the next M while they use
// this one.
#include "rwkv7/chunked/launch.cuh"

namespace warpgauge::rwkv7::chunked {
namespace {

constexpr int kColumns = 8;
constexpr int kRowLanes = 4;

template <int kSize>
__global__ void __launch_bounds__(kSize* kRowLanes)
    scan_kernel(const __grid_constant__ Rwkv7Inputs in, TimeSplit split, Boundaries boundaries, HeadFilter filter,
                int direction) {
  constexpr int kQuads = kSize / kRowLanes / 4;
  __shared__ __align__(16) float current[2][kColumns][kSize];
  const int tiles = in.value_dim / kColumns;
  const unsigned at = blockIdx.x / tiles, sequence = at / split.heads;
  const unsigned item = in.cu_seqlens == nullptr ? sequence * (split.items / in.sequences) : split.items / 2 + sequence;
  const Segment first(in, split, item * split.heads + at % split.heads);
  const int segments = first.siblings;
  if (!filter.takes(first.head) || !first.exists() || segments < 3) return;
  const int key = threadIdx.x / kRowLanes, lane = threadIdx.x % kRowLanes;
  const bool exists = key < in.key_dim;
  const int64_t initial = first.index(in, split), second = first.index(in, split, 1);
  const auto index = [&](int turn) {
    const int number = direction > 0 ? turn : segments - 1 - turn;
    return number == 0 ? initial : second + int64_t{number - 1} * split.heads;
  };
  const auto pair_at = [&](int turn) {
    return reinterpret_cast<float2*>(boundaries.states + (index(turn) * in.key_dim + key) * in.value_dim +
                                     blockIdx.x % tiles * kColumns) +
           lane;
  };
  struct Step {
    Vector<float> map[kQuads];
    float2 offset;
  };
  const auto fetch = [&](int turn) {
    Step step{};
    if (!exists || turn + 1 >= segments) return step;
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      const int col = 4 * (quad * kRowLanes + lane);
      if (col < in.key_dim)
        step.map[quad] = Vector<float>::load(boundaries.maps + (index(turn) * in.key_dim + key) * in.key_dim + col);
    }
    step.offset = *pair_at(turn + 1);
    return step;
  };

  float2 mine = exists ? *pair_at(1) : float2{};
  Step next = fetch(1);
  for (int turn = 1; turn + 1 < segments; ++turn) {
    auto& state = current[turn % 2];
    state[2 * lane][key] = mine.x;
    state[2 * lane + 1][key] = mine.y;
    __syncthreads();
    const Step step = next;
    next = fetch(turn + 1);
#pragma unroll
    for (int col = 0; col < kColumns; ++col) {
      float sum = 0;
#pragma unroll
      for (int at = 0; at < 4 * kQuads; ++at)
        sum += step.map[at / 4][at % 4] * Vector<float>::load(&state[col][4 * (at / 4 * kRowLanes + lane)])[at % 4];
      sum = lanes_sum(sum, kRowLanes);
      if (col / 2 == lane) (col % 2 == 0 ? mine.x : mine.y) = sum;
    }
    mine = exists ? mine + step.offset : float2{};
    if (exists) *pair_at(turn + 1) = mine;
  }
}

}  // namespace

Status launch_scan(const Rwkv7Inputs& in, const TimeSplit& split, const Boundaries& boundaries, HeadFilter filter,
                   Direction direction, Stream stream) {
  const bool packed = in.cu_seqlens != nullptr;
  if ((packed ? in.tokens : in.tokens / in.sequences) <= 2 * int64_t{split.tokens}) return nothing_to_do();
  const int size = in.key_dim <= 64 ? 64 : 128;
  const Grid grid{.blocks = (packed ? split.items / 2 : in.sequences) * split.heads * (in.value_dim / kColumns),
                  .threads = size * kRowLanes,
                  .early_start = filter.is_second_round};
  return launch("scan", size == 64 ? scan_kernel<64> : scan_kernel<128>, grid, stream, in, split, boundaries, filter,
                direction == Direction::forwards ? 1 : -1);
}

}  // namespace warpgauge::rwkv7::chunked
