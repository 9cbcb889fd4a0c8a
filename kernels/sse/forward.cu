// (tokens, width) -> (tokens, partitions, width) for q, k, v and g, weighted and masked by softmax(e).
//
// Almost all traffic is stores, which DRAM takes fastest in address order. So neighbouring warps write short,
// neighbouring stretches of one output. Each warp routes its token for itself in registers while its input is in
// flight. A trickle of reads would keep turning DRAM's bus around, so the inputs are brought into L2 in bursts, and
// the stores are marked to leave L2 first.
#include <bit>

#include "sse/shared.cuh"

namespace warpgauge {
namespace sse {
namespace {

constexpr int kWarps = 4;

// The first sixteenth of a burst's tokens ask for all of the next burst.
constexpr unsigned kRowsPerAsker = 16;
// More stores than this would push the next burst out of L2 before it is read.
constexpr int kMostBurstOutputKib = 32 * 1024;

struct Tuning {
  const char* name;
  int chunks;      // That a lane loads.
  int partitions;  // That a warp writes them to, at most.
  int burst_kib = 2048;
};

constexpr Tuning kTunings[] = {
    {"load1_store2", 1, 2},
    {"load1_store4", 1, 4},
    {"load1_store8", 1, 8},
    {"load2_store2", 2, 2},
    {"load4_store1", 4, 1},
    {"load4_store2", 4, 2},
    {"load4_store1_burst1024", 4, 1, 1024},
    {"load4_store1_no_burst", 4, 1, 0},
};

// A warp that writes under 2 KB spends more time on routing than DRAM does on its stores.
const char* preferred_tuning(int64_t row_chunks) {
  if (row_chunks <= kWarp / 2) return "load1_store8";
  if (row_chunks <= kWarp) return "load1_store4";
  return row_chunks <= 2 * kWarp ? "load2_store2" : "load4_store1";
}

template <class T, class Chunk>
__device__ void store_streaming(const Chunk& chunk, T* to) {
  if constexpr (sizeof(Chunk) == sizeof(uint4))
    __stcs(reinterpret_cast<uint4*>(to), bit_cast<uint4>(chunk));
  else
    chunk.store(to);
}

enum Tensor { kQ, kK, kV, kG, kTensors };

// How a token's expansion of one tensor is divided among warps.
struct Split {
  unsigned pieces;  // Of a row.
  unsigned groups;  // Of partitions.
  int group_size;
  unsigned burst;  // Tokens whose input is fetched together: a power of two, or 0 for no such fetch.
};

template <class T>
__device__ void prefetch_next_burst(const T* input, int64_t width, unsigned token, unsigned tokens, unsigned stretch,
                                    const Split& split) {
  const unsigned position = token & (split.burst - 1);
  if (position >= split.burst / kRowsPerAsker) return;
  const int64_t share = stretch + int64_t{lane_id()} * split.pieces * split.groups;
  const int64_t row = int64_t{token} - position + split.burst + position * kRowsPerAsker + share;
  if (share < kRowsPerAsker && row < tokens && width > 0) prefetch_bulk(input + row * width, width * sizeof(T));
}

template <class T, class Chunk, int kChunks, int kPerLane>
__global__ void __launch_bounds__(kWarps* kWarp)
    forward_kernel(const __grid_constant__ SseForward p, const Split split) {
  const unsigned warp = blockIdx.x * kWarps + warp_id();
  const unsigned stretch = warp % (split.pieces * split.groups);
  const unsigned rest = warp / (split.pieces * split.groups);
  const unsigned tokens = p.shape.tokens;
  const int tensor = rest / tokens;
  const int64_t token = rest - tensor * tokens;
  const unsigned group = stretch / split.pieces;
  const int64_t width = tensor == kV ? value_width(p.shape) : key_width(p.shape);
  const int64_t col = (int64_t{stretch - group * split.pieces} * kChunks * kWarp + lane_id()) * Chunk::kSize;
  const auto of_tensor = [&](auto* q, auto* k, auto* v, auto* g) {
    return tensor < kV ? (tensor == kQ ? q : k) : (tensor == kV ? v : g);
  };
  const T* input = static_cast<const T*>(of_tensor(p.q, p.k, p.v, p.g));
  const T* from = input + token * width + col;
  const auto for_each_chunk = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      if (col + i * kWarp * Chunk::kSize < width) visit(i, i * kWarp * Chunk::kSize);
    }
  };
  await_previous_kernel();
  Chunk chunks[kChunks];
  for_each_chunk([&](int i, int offset) { chunks[i] = Chunk::load(from + offset); });
  prefetch_next_burst(input, width, token, tokens, stretch, split);
  const Router<T, kPerLane> router(p, token);
  if (stretch == 0 && tensor == kQ) router.write(p, token);

  const int first = group * split.group_size;
  T* to = static_cast<T*>(of_tensor(p.q_out, p.k_out, p.v_out, p.g_out)) +
          (token * p.shape.partitions + first) * width + col;
#pragma unroll 1
  for (int n = first; n < min(first + split.group_size, p.shape.partitions); ++n, to += width) {
    const auto [probability, rank] = router.place_of(n);
    if (rank >= (tensor == kQ ? p.num_reader : p.num_writer)) {
      for_each_chunk([&](int, int offset) { store_streaming(Chunk{}, to + offset); });
    } else {
      const float weight = tensor < kV ? probability : 1;
      for_each_chunk([&](int i, int offset) {
        store_streaming(Chunk::from([&](int j) { return chunks[i][j] * weight; }), to + offset);
      });
    }
  }
}

template <class T, class Chunk, int kChunks>
Status launch_split(const SseForward& p, const Tuning& tuning, int64_t row_chunks, Stream stream) {
  const int64_t pieces = ceil_div(row_chunks, kChunks * kWarp);
  const int64_t groups = ceil_div(p.shape.partitions, tuning.partitions);
  static_assert(kWarps == kTensors, "the grid below has no spare warps");
  const Grid grid{.blocks = p.shape.tokens * pieces * groups, .threads = kWarps * kWarp, .early_start = true};
  if (grid.blocks > UINT32_MAX / kWarps) return unsupported("the case needs more than 2^32 warps");
  const auto kernel = p.shape.partitions <= kWarp ? forward_kernel<T, Chunk, kChunks, 1>
                                                  : forward_kernel<T, Chunk, kChunks, kSseMostPartitions / kWarp>;
  const int burst_kib = std::min(tuning.burst_kib, kMostBurstOutputKib / p.shape.partitions);
  const int64_t burst = sizeof(Chunk) == sizeof(uint4) ? burst_kib * 1024 / (row_chunks * sizeof(Chunk)) : 0;
  return launch(tuning.name, kernel, grid, stream, p,
                Split{static_cast<unsigned>(pieces), static_cast<unsigned>(groups),
                      static_cast<int>(ceil_div(p.shape.partitions, groups)),
                      burst < p.shape.tokens ? std::bit_floor(static_cast<unsigned>(burst)) : 0});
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
  return sse::with_chunk(p.shape, aligned, [&]<class T, class Chunk>(T, Chunk, int64_t chunks) {
    const sse::Tuning* tuning =
        find_variant(sse::kTunings, p.variant != nullptr ? p.variant : sse::preferred_tuning(chunks));
    if (tuning == nullptr) return unknown_variant();
    if (tuning->chunks == 1) return sse::launch_split<T, Chunk, 1>(p, *tuning, chunks, stream);
    return tuning->chunks == 2 ? sse::launch_split<T, Chunk, 2>(p, *tuning, chunks, stream)
                               : sse::launch_split<T, Chunk, 4>(p, *tuning, chunks, stream);
  });
}

const char* sse_forward_variant(int index) { return variant_name(sse::kTunings, index); }

}  // namespace warpgauge
