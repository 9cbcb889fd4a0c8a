// Joins the segments of a split sequence in fp32: the next one starts from M S + N, where N already lies in its place.
//
// Columns are independent, so a block takes eight. Four lanes share a row of M, and fetch later ones while they use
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
  // The registers of a wide head's threads hold only the start of a row ahead.
  constexpr int kQuads = kSize / kRowLanes / 4, kAhead = kSize > 128 ? 1 : kQuads;
  constexpr int kStepsAhead = kSize == 64 ? 3 : 1;
  __shared__ __align__(16) float current[2][kColumns][kSize];
  const int tiles = in.value_dim / kColumns;
  const unsigned at = blockIdx.x / tiles, sequence = at / split.heads;
  const unsigned item = in.cu_seqlens == nullptr ? sequence * (split.items / in.sequences) : split.items / 2 + sequence;
  const Segment first(in, split, item * split.heads + at % split.heads);
  const int segments = first.siblings;
  if (!filter.is_second_round) await_previous_kernel();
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
  const auto quad_of_map = [&](int turn, int quad) {
    const int col = 4 * (quad * kRowLanes + lane);
    const float* row = boundaries.maps + (index(turn) * in.key_dim + key) * in.key_dim;
    return exists && col < in.key_dim ? Vector<float>::load(row + col) : Vector<float>{};
  };
  struct Step {
    Vector<float> map[kAhead];
    float2 offset;
  };
  const auto fetch = [&](int turn) {
    Step step{};
    if (!exists || turn + 1 >= segments) return step;
#pragma unroll
    for (int quad = 0; quad < kAhead; ++quad) step.map[quad] = quad_of_map(turn, quad);
    step.offset = *pair_at(turn + 1);
    return step;
  };

  float2 mine = exists ? *pair_at(1) : float2{};
  const auto take_step = [&](int turn, Step& next) {
    auto& state = current[turn % 2];
    state[2 * lane][key] = mine.x;
    state[2 * lane + 1][key] = mine.y;
    __syncthreads();
    const Step step = next;
    next = fetch(turn + kStepsAhead);
    float sums[kColumns] = {};
    const auto add = [&](int quad, Vector<float> map) {
#pragma unroll
      for (int at = 0; at < 4 * kColumns; ++at)
        sums[at / 4] += map[at % 4] * Vector<float>::load(&state[at / 4][4 * (quad * kRowLanes + lane)])[at % 4];
    };
#pragma unroll
    for (int quad = 0; quad < kAhead; ++quad) add(quad, step.map[quad]);
#pragma unroll 5
    for (int quad = kAhead; quad < kQuads; ++quad) add(quad, quad_of_map(turn, quad));
#pragma unroll
    for (int col = 0; col < kColumns; ++col) {
      const float sum = lanes_sum(sums[col], kRowLanes);
      if (col / 2 == lane) (col % 2 == 0 ? mine.x : mine.y) = sum;
    }
    mine = exists ? mine + step.offset : float2{};
    if (exists) *pair_at(turn + 1) = mine;
  };
  Step ahead[kStepsAhead];
#pragma unroll
  for (int i = 0; i < kStepsAhead; ++i) ahead[i] = fetch(1 + i);
  for (int turn = 1; turn + 1 < segments; turn += kStepsAhead) {
#pragma unroll
    for (int i = 0; i < kStepsAhead; ++i) {
      if (turn + i + 1 < segments) take_step(turn + i, ahead[i]);
    }
  }
}

}  // namespace

Status launch_scan(const Rwkv7Inputs& in, const TimeSplit& split, const Boundaries& boundaries, HeadFilter filter,
                   Direction direction, Stream stream) {
  const bool packed = in.cu_seqlens != nullptr;
  if ((packed ? in.tokens : in.tokens / in.sequences) <= 2 * int64_t{split.tokens}) return nothing_to_do();
  const int size = in.key_dim <= 64 ? 64 : in.key_dim <= 128 ? 128 : 256;
  const Grid grid{.blocks = (packed ? split.items / 2 : in.sequences) * split.heads * (in.value_dim / kColumns),
                  .threads = size * kRowLanes,
                  .early_start = true};
  const auto kernel = size == 64 ? scan_kernel<64> : size == 128 ? scan_kernel<128> : scan_kernel<256>;
  return launch("scan", kernel, grid, stream, in, split, boundaries, filter, direction == Direction::forwards ? 1 : -1);
}

}  // namespace warpgauge::rwkv7::chunked
