// (tokens, width) -> (tokens, partitions, width) for q, k, v and g, weighted and masked by softmax(e).
//
// Almost all traffic is stores, which DRAM takes fastest in address order. So neighbouring warps write short,
// neighbouring stretches of one output. Each warp routes its token for itself in registers while its input is in
// flight.
#include "sse/shared.cuh"

namespace warpgauge {
namespace sse {
namespace {

constexpr int kWarps = 4;

struct Tuning {
  const char* name;
  int chunks;      // That a lane loads.
  int partitions;  // That a warp writes them to, at most.
  bool by_tensor;  // One output after another, and not token by token.
};

constexpr Tuning kTunings[] = {
    {"load1_store2", 1, 2, false}, {"load1_store2_by_tensor", 1, 2, true},
    {"load1_store4", 1, 4, false}, {"load1_store4_by_tensor", 1, 4, true},
    {"load1_store8", 1, 8, false}, {"load1_store8_by_tensor", 1, 8, true},
    {"load2_store1", 2, 1, false}, {"load2_store1_by_tensor", 2, 1, true},
    {"load2_store2", 2, 2, false}, {"load2_store2_by_tensor", 2, 2, true},
    {"load2_store4", 2, 4, false}, {"load2_store4_by_tensor", 2, 4, true},
    {"load2_store8", 2, 8, false}, {"load2_store8_by_tensor", 2, 8, true},
    {"load4_store1", 4, 1, false}, {"load4_store1_by_tensor", 4, 1, true},
    {"load4_store2", 4, 2, false}, {"load4_store2_by_tensor", 4, 2, true},
    {"load4_store4", 4, 4, false}, {"load4_store4_by_tensor", 4, 4, true},
};

const char* preferred_tuning(int partitions) {
  if (partitions <= 4) return "load4_store1_by_tensor";
  if (partitions <= 8) return "load1_store2_by_tensor";
  return "load4_store1_by_tensor";
}

enum Tensor { kQ, kK, kV, kG, kTensors };

// How a token's expansion of one tensor is divided among warps.
struct Split {
  unsigned pieces;  // Of a row.
  unsigned groups;  // Of partitions.
  int group_size;
  bool by_tensor;
};

template <class T, class Chunk, int kChunks, int kPerLane>
__global__ void __launch_bounds__(kWarps* kWarp)
    forward_kernel(const __grid_constant__ SseForward p, const Split split) {
  const unsigned warp = blockIdx.x * kWarps + warp_id();
  const unsigned stretch = warp % (split.pieces * split.groups);
  const unsigned rest = warp / (split.pieces * split.groups);
  const unsigned tokens = p.shape.tokens;
  const int tensor = split.by_tensor ? rest / tokens : rest % kTensors;
  const int64_t token = split.by_tensor ? rest - tensor * tokens : rest / kTensors;
  const unsigned group = stretch / split.pieces;
  const int64_t width = tensor == kV ? value_width(p.shape) : key_width(p.shape);
  const int64_t col = (int64_t{stretch - group * split.pieces} * kChunks * kWarp + lane_id()) * Chunk::kSize;
  const auto of_tensor = [&](auto* q, auto* k, auto* v, auto* g) {
    return tensor < kV ? (tensor == kQ ? q : k) : (tensor == kV ? v : g);
  };
  const T* from = static_cast<const T*>(of_tensor(p.q, p.k, p.v, p.g)) + token * width + col;
  const auto for_each_chunk = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      if (col + i * kWarp * Chunk::kSize < width) visit(i, i * kWarp * Chunk::kSize);
    }
  };
  await_previous_kernel();
  Chunk chunks[kChunks];
  for_each_chunk([&](int i, int offset) { chunks[i] = Chunk::load(from + offset); });
  const Router<T, kPerLane> router(p, token);
  if (stretch == 0 && tensor == kQ) router.write(p, token);

  const int first = group * split.group_size;
  T* to = static_cast<T*>(of_tensor(p.q_out, p.k_out, p.v_out, p.g_out)) +
          (token * p.shape.partitions + first) * width + col;
#pragma unroll 1
  for (int n = first; n < min(first + split.group_size, p.shape.partitions); ++n, to += width) {
    const auto [probability, rank] = router.place_of(n);
    if (rank >= (tensor == kQ ? p.num_reader : p.num_writer)) {
      for_each_chunk([&](int, int offset) { Chunk{}.store(to + offset); });
    } else {
      const float weight = tensor < kV ? probability : 1;
      for_each_chunk(
          [&](int i, int offset) { Chunk::from([&](int j) { return chunks[i][j] * weight; }).store(to + offset); });
    }
  }
}

template <class T, class Chunk, int kChunks>
Status launch_split(const SseForward& p, const Tuning& tuning, int64_t row_chunks, Stream stream) {
  const int64_t pieces = ceil_div(row_chunks, kChunks * kWarp);
  const int64_t groups = ceil_div(p.shape.partitions, tuning.partitions);
  static_assert(kWarps == kTensors, "the grid below has no spare warps");
  const Grid grid{.blocks = p.shape.tokens * pieces * groups,
                  .threads = kWarps * kWarp,

                  .early_start = true};
  if (grid.blocks > UINT32_MAX / kWarps) return unsupported("the case needs more than 2^32 warps");
  const auto kernel = p.shape.partitions <= kWarp ? forward_kernel<T, Chunk, kChunks, 1>
                                                  : forward_kernel<T, Chunk, kChunks, kSseMostPartitions / kWarp>;
  return launch(tuning.name, kernel, grid, stream, p,
                Split{static_cast<unsigned>(pieces), static_cast<unsigned>(groups),
                      static_cast<int>(ceil_div(p.shape.partitions, groups)), tuning.by_tensor});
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
  const sse::Tuning* tuning =
      find_variant(sse::kTunings, p.variant != nullptr ? p.variant : sse::preferred_tuning(p.shape.partitions));
  if (tuning == nullptr) return unknown_variant();
  return sse::with_chunk(p.shape, aligned, [&]<class T, class Chunk>(T, Chunk, int64_t chunks) {
    if (tuning->chunks == 1) return sse::launch_split<T, Chunk, 1>(p, *tuning, chunks, stream);
    return tuning->chunks == 2 ? sse::launch_split<T, Chunk, 2>(p, *tuning, chunks, stream)
                               : sse::launch_split<T, Chunk, 4>(p, *tuning, chunks, stream);
  });
}

const char* sse_forward_variant(int index) { return variant_name(sse::kTunings, index); }

}  // namespace warpgauge
