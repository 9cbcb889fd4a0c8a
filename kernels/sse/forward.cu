// (tokens, width) -> (tokens, partitions, width) for q, k, v and g, weighted and masked by softmax(e).
//
// Almost all traffic is stores. Each thread loads one vector of each input while the first warp routes the token, and
// then writes it, or zeros, to every partition.
#include "sse/shared.cuh"

namespace warpgauge {
namespace sse {
namespace {

template <class T, class Chunk>
__global__ void __launch_bounds__(kMostThreads) forward_kernel(const SseForward p, unsigned blocks_per_token) {
  __shared__ Routes routes;
  const int64_t token = blockIdx.x / blocks_per_token;
  const int64_t piece = blockIdx.x % blocks_per_token;
  const int64_t col = (piece * blockDim.x + threadIdx.x) * Chunk::kSize;
  const int64_t keys = key_width(p.shape);
  const int64_t values = value_width(p.shape);
  const auto load = [&](const void* from, int64_t width) {
    return col < width ? Chunk::load(static_cast<const T*>(from) + token * width + col) : Chunk{};
  };
  await_previous_kernel();
  const Chunk q = load(p.q, keys), k = load(p.k, keys), v = load(p.v, values), g = load(p.g, keys);
  if (warp_id() == 0) route<T>(p, token, routes, piece == 0);
  __syncthreads();

  for (int n = 0; n < p.shape.partitions; ++n) {
    const auto store = [&](void* to, int64_t width, const Chunk& chunk) {
      if (col < width) chunk.store(static_cast<T*>(to) + (token * p.shape.partitions + n) * width + col);
    };
    const auto weighted = [&](const Chunk& chunk) {
      return Chunk::from([&](int i) { return chunk[i] * routes.probability[n]; });
    };
    const bool writes = routes.rank[n] < p.num_writer;
    store(p.q_out, keys, routes.rank[n] < p.num_reader ? weighted(q) : Chunk{});
    store(p.k_out, keys, writes ? weighted(k) : Chunk{});
    store(p.v_out, values, writes ? Chunk(v) : Chunk{});
    store(p.g_out, keys, writes ? Chunk(g) : Chunk{});
  }
}

}  // namespace
}  // namespace sse

Status sse_forward(const SseForward& p, Stream stream) {
  if (const Status status = sse::check_shape(p.shape); !status.ok()) return status;
  if (p.num_writer < 0 || p.num_reader < 0) return invalid("num_writer and num_reader must not be negative");
  if (p.shape.tokens == 0) return nothing_to_do();
  if (!all_present(p.e, p.e_out, p.mask_w, p.mask_r) ||
      (sse::key_width(p.shape) > 0 && !all_present(p.q, p.k, p.g, p.q_out, p.k_out, p.g_out)) ||
      (sse::value_width(p.shape) > 0 && !all_present(p.v, p.v_out))) {
    return invalid("a tensor is null");
  }
  const bool aligned = aligned_to(16, p.q, p.k, p.v, p.g, p.q_out, p.k_out, p.v_out, p.g_out);
  return sse::dispatch(p.shape, aligned, p.variant != nullptr ? p.variant : "threads128",
                       [&]<class T, class Chunk>(T, Chunk, const char* name, int threads, int64_t chunks) {
                         const int64_t pieces = ceil_div(chunks, threads);
                         return launch(name, sse::forward_kernel<T, Chunk>,
                                       {.blocks = p.shape.tokens * pieces, .threads = threads, .early_start = true},
                                       stream, p, static_cast<unsigned>(pieces));
                       });
}

const char* sse_variant(int index) { return variant_name(sse::kTunings, index); }

}  // namespace warpgauge
