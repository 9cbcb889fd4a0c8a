// A warp per row, which takes the maximum k times or forms the gradient, and a block per expert for the layout.
#include "baselines/support.cuh"
#include "baselines/topk_common.cuh"

namespace warpgauge::baselines {
namespace {

using Rank = Ranking<float>;
constexpr int kRowsPerBlock = kThreads / kWarp;

// One row's scores, which a warp works out together.
struct Scores {
  const RouterGate& gate;
  int64_t row;
  float maximum = -INFINITY;
  float sum = 0;

  __device__ Scores(const RouterGate& of, int64_t at) : gate(of), row(at) {
    if (gate.score != RouterScore::softmax) return;
    for (int col = lane_id(); col < gate.cols; col += kWarp) maximum = fmaxf(maximum, logit(col));
    maximum = lanes_max(maximum);
    for (int col = lane_id(); col < gate.cols; col += kWarp) sum += expf(logit(col) - maximum);
    sum = lanes_sum(sum);
  }

  __device__ float logit(int col) const { return load_float(gate.x, gate.dtype, row * gate.x_stride + col); }

  __device__ float operator[](int col) const {
    const float x = logit(col);
    if (gate.score == RouterScore::softmax) return expf(x - maximum) / sum;
    if (gate.score == RouterScore::sigmoid) return 1 / (1 + expf(-x));
    return x < -20 ? expf(x / 2) : sqrtf(fmaxf(x, 0) + log1pf(expf(-fabsf(x))));
  }
};

// The best of `count` items whose key is below `bound`.
template <class KeyOf>
__device__ Rank::Key best_below(Rank::Key bound, int count, KeyOf key_of) {
  Rank::Key best = Rank::kLowest;
  for (int at = lane_id(); at < count; at += kWarp) {
    if (key_of(at) < bound && key_of(at) > best) best = key_of(at);
  }
  return lanes_reduce(best, kWarp, [](Rank::Key one, Rank::Key other) { return one > other ? one : other; });
}

__global__ void forward_kernel(RouterForward p) {
  const RouterGate& gate = p.gate;
  const int64_t row = item_id() / kWarp;
  if (row >= gate.rows) return;
  float* keys = dynamic_shared<float>() + warp_id() * (gate.cols + p.groups);
  float* group_keys = keys + gate.cols;
  const Scores scores(gate, row);
  for (int col = lane_id(); col < gate.cols; col += kWarp)
    keys[col] = scores[col] + (p.bias != nullptr ? p.bias[col] : 0);
  __syncwarp();

  const int size = gate.cols / p.groups;
  const auto group_key = [&](int group) { return Rank::key(group_keys[group], group); };
  Rank::Key last_kept = ~Rank::kLowest;
  if (p.groups_kept < p.groups) {
    for (int group = 0; group < p.groups; ++group) {
      const auto key_of = [&](int at) { return Rank::key(keys[group * size + at], at); };
      const Rank::Key first = best_below(~Rank::kLowest, size, key_of);
      const float second = p.bias != nullptr && size > 1 ? Rank::value(best_below(first, size, key_of)) : 0;
      if (lane_id() == 0) group_keys[group] = Rank::value(first) + second;
    }
    __syncwarp();
    for (int round = 0; round < p.groups_kept; ++round) last_kept = best_below(last_kept, p.groups, group_key);
  }

  int id = -1;
  Rank::Key last = ~Rank::kLowest;
  for (int round = 0; round < gate.k; ++round) {
    last = best_below(last, gate.cols, [&](int col) {
      const bool stays = p.groups_kept == p.groups || group_key(col / size) >= last_kept;
      return stays ? Rank::key(keys[col], col) : Rank::kLowest;
    });
    if (lane_id() == round) id = Rank::index(last);
  }
  const float score = id >= 0 ? scores[id] : 0;
  const float divisor = gate.renormalize ? lanes_sum(score) + 1e-20F : 1;
  const bool valid = row < select::count_valid(gate.n_rows, gate.rows);
  if (id < 0) return;
  p.weights[row * gate.k + lane_id()] = valid ? gate.scale * score / divisor : 0;
  p.ids[row * gate.k + lane_id()] = valid ? id : -1;
}

__global__ void backward_kernel(RouterBackward p) {
  const RouterGate& gate = p.gate;
  const int64_t row = item_id() / kWarp;
  if (row >= gate.rows) return;
  const bool valid = row < select::count_valid(gate.n_rows, gate.rows);
  const bool is_softmax = gate.score == RouterScore::softmax;
  const Scores scores(gate, row);
  const int id = valid && lane_id() < gate.k ? p.ids[row * gate.k + lane_id()] : -1;
  const float x = id >= 0 ? scores.logit(id) : -INFINITY;
  // Times 1e20 where a softmax is renormalised, so that scores below fp32's range still count against 1e-20.
  const bool lifted = is_softmax && gate.renormalize;
  const auto score_of = [&](int col) {
    return lifted ? static_cast<float>(1e20 * exp(double{scores.logit(col)} - scores.maximum) / scores.sum)
                  : scores[col];
  };
  const float score = id < 0 ? 0 : score_of(id);
  float upstream = id >= 0 ? gate.scale * p.dweights[row * gate.k + lane_id()] : 0;
  float dot = lanes_sum(upstream * score);
  if (gate.renormalize) {
    const float divisor = lanes_sum(score) + (lifted ? 1 : 1e-20F);
    upstream = (upstream - dot / divisor) / divisor;
    dot = dot / divisor / divisor;
  }
  float slope = score;
  if (gate.score == RouterScore::sigmoid) slope = score / (1 + expf(x));
  if (gate.score == RouterScore::sqrt_softplus) slope = x < -20 ? score / 2 : 0.5F / (1 + expf(-x)) / score;
  for (int first = 0; first < gate.cols; first += kWarp) {
    const int col = first + lane_id();
    float gradient = valid && is_softmax && col < gate.cols ? -scores[col] * dot : 0;
    for (int place = 0; place < gate.k; ++place) {
      const float theirs = __shfl_sync(kAllLanes, upstream * slope, place);
      if (__shfl_sync(kAllLanes, id, place) == col) gradient += theirs;
    }
    if (col < gate.cols) store_float(p.dx, gate.dtype, row * gate.cols + col, gradient);
  }
}

__global__ void count_kernel(int64_t count, RouterBlocks p, int32_t* sizes) {
  if (item_id() < count && p.ids[item_id()] >= 0) atomicAdd(&sizes[p.ids[item_id()]], 1);
}

__global__ void fill_kernel(int64_t count, RouterBlocks p) {
  if (item_id() >= count) return;
  p.sorted_ids[item_id()] = p.count;
  if (item_id() % p.block == 0) p.block_experts[item_id() / p.block] = -1;
}

__global__ void layout_kernel(RouterBlocks p, const int32_t* sizes) {
  const int col = blockIdx.x;
  int earlier = 0;
  for (int other = threadIdx.x; other < col; other += kThreads) earlier += ceil_div(sizes[other], p.block);
  const int first = block_reduce(earlier, [](int one, int other) { return one + other; });
  const int blocks = ceil_div(sizes[col], p.block);
  for (int at = threadIdx.x; at < blocks; at += kThreads) p.block_experts[first + at] = col;
  if (col == p.cols - 1 && threadIdx.x == 0) *p.n_padded = (first + blocks) * p.block;
  list_positions({nullptr, p.ids}, p.count, col,
                 [&](int64_t position, int place) { p.sorted_ids[first * p.block + place] = position; });
}

}  // namespace

Status naive(const RouterForward& p, const Context& context) {
  const Grid grid{ceil_div(p.gate.rows, kRowsPerBlock), kThreads, 4 * kRowsPerBlock * (p.gate.cols + p.groups)};
  return launch("k_maxima", forward_kernel, grid, context.stream, p);
}

Status naive(const RouterBackward& p, const Context& context) {
  return launch("warp_per_row", backward_kernel, {ceil_div(p.gate.rows, kRowsPerBlock), kThreads}, context.stream, p);
}

Status naive(const RouterBlocks& p, const Context& context) {
  auto* sizes = static_cast<int32_t*>(context.workspace.data);
  Steps steps("block_per_column", context.stream);
  steps(cudaMemsetAsync(sizes, 0, naive_workspace(p), context.stream));
  steps.items(count_kernel, p.count, p, sizes);
  steps.items(fill_kernel, router_block_count(p.count, p.cols, p.block) * p.block, p);
  steps.blocks(layout_kernel, p.cols, p, sizes);
  return steps.status();
}

}  // namespace warpgauge::baselines
