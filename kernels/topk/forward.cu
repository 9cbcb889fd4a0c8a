#include <algorithm>

#include "topk/network_kernel.cuh"
#include "topk/radix_kernel.cuh"

namespace warpgauge {
namespace topk {
namespace {

constexpr int kMostSlots = 32;

struct Tuning {
  const char* name;
  int lane_shift;
  int threads;
  bool staged = false;
  bool radix = false;
};

// Entry i has 2^i lanes per row, as has entry kFirstStaged + i.
constexpr int kFirstStaged = 6;
constexpr Tuning kTunings[] = {
    {"lanes1", 0, 128},
    {"lanes2", 1, 128},
    {"lanes4", 2, 128},
    {"lanes8", 3, 128},
    {"lanes16", 4, 128},
    {"lanes32", 5, 256},
    {"staged1", 0, 128, true},
    {"staged2", 1, 128, true},
    {"staged4", 2, 128, true},
    {"staged8", 3, 128, true},
    {"radix", 5, kWarp << kRadixRowShift, false, true},
};

bool can_stage(const TopkForward& args) {
  return args.cols % kGroup == 0 && args.x_stride == args.cols && args.cols * size_of(args.dtype) <= 2048 &&
         aligned_to(16, args.x);
}

// Fewer lanes do less merging. More lanes shorten each one's work, which matters until the chip is full.
const Tuning& preferred_tuning(const TopkForward& args, int slots) {
  if (args.k > kMostSlots || args.given_indices != nullptr) return *find_variant(kTunings, "radix");
  const int groups = ceil_div(args.cols, kGroup);
  const int64_t full_chip = current_device().multiprocessors * 256;
  const int row_bytes = args.cols * size_of(args.dtype);
  const bool staged = can_stage(args);
  // Staged rows are limited by shared memory, and rows read in place need several lanes to fill a sector.
  int shift = (row_bytes > 128) + (row_bytes > (slots <= 8 && args.dtype != DType::fp32 ? 512 : 1024));
  if (!staged) shift = (row_bytes > 64) + (row_bytes > 320) + (row_bytes > 1024) + (row_bytes > 4096);
  while (shift < 5 && args.rows << shift < full_chip &&
         (1 << shift < std::min(groups, slots) || groups >> shift > slots))
    ++shift;
  return kTunings[shift + (staged && shift <= 3 ? kFirstStaged : 0)];
}

Status run(const TopkForward& args, const TopkPeers& peers, Stream stream) {
  if (const Status status = check_sizes(args); !status.ok()) return status;
  if (peers.ranks < 1 || peers.ranks > kTopkMostRanks || peers.rank < 0 || peers.rank >= peers.ranks) {
    return invalid("ranks must be from 1 to 8, and rank below it");
  }
  if (args.rows == 0) return nothing_to_do();
  const int slots = std::max<int>(4, next_power_of_two(args.k));
  Selection p{.args = args, .bitmatrix_stride = round_up(args.rows * peers.ranks, 32), .packed = args.k == slots};
  if (args.x_stride == 0) p.args.x_stride = args.cols;
  const int64_t first_row = args.rows * peers.rank;
  for (int rank = 0; rank < peers.ranks; ++rank) {
    const TopkOutputs& out = peers.outputs[rank];
    if (out.y_vals == nullptr && rank != peers.rank) continue;
    if (!all_present(args.x, out.y_vals, out.y_indx, out.bitmatrix)) return invalid("a tensor is null");
    p.packed = p.packed && aligned_to(16, out.y_vals, out.y_indx);
    p.destinations[p.destination_count++] = {static_cast<char*>(out.y_vals) + first_row * args.k * size_of(args.dtype),
                                             out.y_indx + first_row * args.k, out.bitmatrix + first_row};
  }

  const Tuning* tuning =
      args.variant == nullptr ? &preferred_tuning(p.args, slots) : find_variant(kTunings, args.variant);
  if (tuning == nullptr) return unknown_variant();
  if (!tuning->radix && (args.k > kMostSlots || args.given_indices != nullptr))
    return unsupported("only the radix variant takes k above 32 or given indices");
  p.lane_shift = tuning->lane_shift;
  const int rows_per_block = tuning->threads >> tuning->lane_shift;
  const int words = ceil_div(args.cols, 32);
  p.bits_in_registers = !tuning->radix && 1 << p.lane_shift <= slots && words * slots <= 32 << p.lane_shift;
  if (tuning->staged) {
    if (!can_stage(p.args))
      return unsupported("staging takes dense, aligned rows of at most 2 KB, in groups of 8 columns");
    const int vectors = args.cols * size_of(args.dtype) / 16;
    // Rows start one lane group's worth of banks apart.
    p.staged_pitch = 16 * (vectors + (((1 << p.lane_shift) - vectors) & 7));
    p.row_reciprocal = ceil_div(1 << 20, vectors);
  }
  const Grid grid{.blocks = ceil_div(args.rows, rows_per_block),
                  .threads = tuning->threads,
                  .shared_bytes = (4 * words + p.staged_pitch) * rows_per_block,
                  .early_start = true};
  return with_type(args.dtype, [&]<class T>(T) {
    return tuning->radix ? launch(tuning->name, radix_kernel<T>, grid, stream, p)
                         : launch_network<T>(tuning->name, p, slots, grid, stream);
  });
}

}  // namespace
}  // namespace topk

Status topk_forward(const TopkForward& args, Stream stream) { return topk::run(args, {.outputs = {args.out}}, stream); }

Status topk_forward_to_peers(const TopkForward& args, const TopkPeers& peers, Stream stream) {
  return topk::run(args, peers, stream);
}

const char* topk_forward_variant(int index) { return variant_name(topk::kTunings, index); }

}  // namespace warpgauge
