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
  bool radix = false;
};

// Entry i has 2^i lanes per row.
constexpr Tuning kTunings[] = {
    {"lanes1", 0, 128},
    {"lanes2", 1, 128},
    {"lanes4", 2, 128},
    {"lanes8", 3, 128},
    {"lanes16", 4, 128},
    {"lanes32", 5, 256},
    {"radix", 5, kWarp << kRadixRowShift, true},
};

// Fewer lanes do less merging. More lanes shorten each one's work, which matters until the chip is full.
const Tuning& preferred_tuning(const TopkForward& args, int slots) {
  if (args.k > kMostSlots || args.given_indices != nullptr) return *find_variant(kTunings, "radix");
  const int groups = ceil_div(args.cols, kGroup);
  const int64_t full_chip = current_device().multiprocessors * 256;
  int shift = 0;
  while (shift < 5 && groups >> shift > 2 * slots) ++shift;
  while (shift < 5 && args.rows << shift < full_chip &&
         (1 << shift < std::min(groups, slots) || groups >> shift > slots))
    ++shift;
  return kTunings[shift];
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
      args.variant == nullptr ? &preferred_tuning(args, slots) : find_variant(kTunings, args.variant);
  if (tuning == nullptr) return unknown_variant();
  if (!tuning->radix && (args.k > kMostSlots || args.given_indices != nullptr))
    return unsupported("only the radix variant takes k above 32 or given indices");
  p.lane_shift = tuning->lane_shift;
  const int rows_per_block = tuning->threads >> tuning->lane_shift;
  const Grid grid{.blocks = ceil_div(args.rows, rows_per_block),
                  .threads = tuning->threads,
                  .shared_bytes = 4 * ceil_div(args.cols, 32) * rows_per_block,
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
