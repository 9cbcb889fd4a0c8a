// Finds the heads of a backward call in bf16 that need two parts from the start.
#include <algorithm>

#include "rwkv7/chunked/launch.cuh"
#include "rwkv7/chunked/repeats.cuh"

namespace warpgauge::rwkv7::chunked {
namespace {

// Windows overlap, so that any run of three chunks is seen.
constexpr int kWindow = kChunk * kChunk, kWindowStep = kWindow - 2 * kChunk;
constexpr int kMostWarps = 32;

// Its first elements tell.
__device__ bool is_blank(const float* states, const Rwkv7Inputs& in, const Head& head) {
  return states == nullptr || __all_sync(kAllLanes, states[head.index * in.key_dim * in.value_dim + lane_id()] == 0);
}

__global__ void __launch_bounds__(kMostWarps* kWarp)
    screening_kernel(const __grid_constant__ Rwkv7Inputs in, const float* dfinal_state, HeadVerdict* verdicts) {
  const Head head(in, blockIdx.x);
  const bool is_narrow = min(in.key_dim, in.value_dim) <= kChunk;
  bool found =
      is_scant(head) && (is_narrow || is_blank(in.initial_state, in, head) || is_blank(dfinal_state, in, head));
  const int64_t at_once = blockDim.x / kWarp / 2 * kWindowStep;
  for (int64_t first = warp_id() / 2 * kWindowStep; first + 1 < head.length && !found; first += at_once)
    found = repeats(in, head, first, min(head.length - first, int64_t{kWindow}), Direction::backwards);
  found = __syncthreads_or(found) != 0;
  if (threadIdx.x == 0) verdicts[head.index] = {.is_suspect = found};
  if (threadIdx.x == 0 && blockIdx.x == 0) *HeadFilter{verdicts}.drawn() = 0;
}

}  // namespace

Status launch_screening(const Rwkv7Backward& args, HeadVerdict* verdicts, Stream stream) {
  const Rwkv7Inputs& in = args.in;
  const int warps = 2 * std::clamp<int64_t>(ceil_div(in.tokens / in.sequences, kWindowStep), 1, kMostWarps / 2);
  return launch("screening", screening_kernel, {in.sequences * in.heads, warps * kWarp}, stream, in, args.dfinal_state,
                verdicts);
}

}  // namespace warpgauge::rwkv7::chunked
