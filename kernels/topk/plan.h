// The choice of kernel, as a pure function of the arguments and the GPU.
#pragma once

#include <variant>

#include "select/plan.h"
#include "warpgauge/topk.h"

namespace warpgauge::topk {

using namespace select;  // NOLINT(google-build-using-namespace): top-k is written in select's vocabulary.

inline constexpr int kRadixTableBytes = 6 << 10;
inline constexpr int kGivenRowShift = 3;
inline constexpr int kGivenWindow = 1 << 15;  // Columns of the bitmatrix that are built at a time.
inline constexpr int kClearThreads = 256;
inline constexpr int kClearRows = 512;  // Of one word of the bitmatrix, that a warp clears.

inline constexpr int kShortlistThreads = 128;

WARPGAUGE_HOST_DEVICE constexpr int bit_tile_bytes(int cols, int rows) { return 4 * ((cols + 31) / 32) * rows; }

// Between 8 and 16, which would do a third more work.
inline constexpr int kDozenSlots = 12;

// Where a row's words of the bitmatrix are put together.
enum class Bits { none, in_registers, in_shared_memory };

// In each of these, `ragged` means that loads must take one element at a time.
struct NetworkPlan {
  int slots = 0;       // Keys in a lane's registers.
  int lane_shift = 0;  // 2^lane_shift lanes share a row.
  bool ragged = false;
  Bits bits = Bits::none;
  int tile_bytes = 0;  // Of those bits, in shared memory.
  Staging staging;
  int64_t prefetching_blocks = 0;  // So many ask L2 for their own rows before the previous kernel ends.
  int rows_ahead = 0;              // If positive, a warp also asks for the rows that lie so far after its own.
};

struct WarpPlan {
  int slots = 0;
  bool ragged = false;
};

struct BisectionPlan {
  bool wide = false;
  bool ragged = false;
  Holding holding;
};

// Candidates that each warp of a filter has room for.
inline constexpr int kFilterRoom = 736;

// Its room over its expected candidates, which do not spread quite evenly over the warps.
inline constexpr int kFilterHeadroom = 2;
// Its tallies hold two counts in a word.
inline constexpr int kMostFilteredK = (1 << 14) - 1, kMostFilterCandidates = (1 << 17) - 1;
// On longer parts, the sieve's cheaper stream outweighs its rounds.
inline constexpr int kMostFilterSteps = 128;

// In a step, each thread of a filter reads one vector.
WARPGAUGE_HOST_DEVICE constexpr int filter_steps(int vectors, int threads) { return (vectors + threads - 1) / threads; }

// So many of the sample lie above the threshold: k, which cannot fail, or well over the k largest's share of it.
WARPGAUGE_HOST_DEVICE constexpr int sample_rank(int k, int steps) {
  const int rank = 3 * k / 2 / steps + 20;
  return rank < k ? rank : k;
}

struct SievePlan {
  int stretch_shift = 0;  // A stretch has 2^stretch_shift vectors.
  int part = 0;           // Vectors of each block.
  int most_kept = 0;      // Stretches that a block has room for.
  bool filters = false;
  Holding holding;
  int ahead = 0;  // Vectors that each warp of a filter fetches into L2 before it streams.
};

struct RadixPlan {
  int blocks = 1;   // Of a row.
  int stretch = 0;  // Groups that one warp owns.
};

struct GivenPlan {};

struct Plan {
  Status status;  // Its detail names the variant.
  Grid grid;
  std::variant<NetworkPlan, ShortlistPlan, WarpPlan, BisectionPlan, SievePlan, RadixPlan, GivenPlan> kernel;
};

// `args.x_stride` is set, and `args.out.bitmatrix` says whether there is one.
Plan plan(const TopkForward& args, const Device& device);

}  // namespace warpgauge::topk
