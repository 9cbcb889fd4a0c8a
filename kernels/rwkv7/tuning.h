// The thresholds of RWKV-7's plans, and the costs that decide how time is split.
#pragma once

#include "rwkv7/chunked/config.h"

namespace warpgauge::rwkv7 {

// Tokens of a sequence. Up to half a chunk, reading the state once matters more than tensor cores.
inline constexpr int kMostFewTokens = 8;
// Below this, a packed sequence takes less time token by token than a block of the chunked kernel takes to start.
inline constexpr int kShortestPackedChunks = 2 * chunked::kChunk;
// Tokens of a packed batch whose heads fill the GPU, below which a split could not save its two launches.
inline constexpr int kShortestCutPacking = 1536;
// Elements. Below this, a wide head would be mostly padding, and the recurrent kernels do less work.
inline constexpr int kSmallestWideState = 136 * 128;
// More producers than this only wait for the consumers.
inline constexpr int kMostProducers = 8;
// A carry beside uncut checkpoints has time to spare, and with more producers it slows them.
inline constexpr int kMostProducersBeside = 4;
// With fewer producers, a block is better alone on its multiprocessor.
inline constexpr int kFewestPairedProducers = 3, kFewestPairedBackwardProducers = 2;
// A slot for each of a relay's three teams, and one for each producer.
inline constexpr int kFewestRelaySlots = 6;
// Below this, several blocks that hide each other's starts are better than a relay.
inline constexpr int kShortestRelay = 24 * chunked::kChunk;
// A shorter segment would take longer to start than to run.
inline constexpr int kShortestSegment = 8 * chunked::kChunk;
// Blocks of a multiprocessor, beyond which a finer split side by side only adds to the scan.
inline constexpr int kMostSplitBlocksEach = 4;
// Waves of blocks, beyond which the last one's waste is too small to cut, and segments in series.
inline constexpr int kMostInSeries = 8;
// Where only pointers can call for the recurrent backward pass, one head in so many gets room at a time.
inline constexpr int kHeadsTakingTurns = 32;

// Beyond this, checkpoints in two parts are made for half of the heads at a time, and so take no more room than others.
inline constexpr int kMostBytesOfOneTurn = 320 << 20;
// With fewer heads for each multiprocessor, half of them would not pair up, so the limit is higher.
inline constexpr int kFewestHeadsForTurns = 3, kMostBytesOfFewHeads = 1152 << 20;

// One chunk of a bf16 head of 64. Wider heads and two-part operands scale all of these about alike.
struct ChunkCost {
  double alone, paired;  // Cycles of a multiprocessor with one block, and with two: its chain of dependent products.
  int tiles;             // Of 16 x 64 elements that it reads or writes, which bound it where memory is slower.
};
inline constexpr int kTileBytes = chunked::kChunk * 64 * 2;
inline constexpr ChunkCost kForwardCost{1200, 2520, 7}, kSummaryCost{1000, 1800, 5}, kCarryCost{1440, 2880, 5};
inline constexpr ChunkCost kPairedBackwardCost{6600, 9600, 17}, kLoneBackwardCost{4080, 8160, 17};
// A block takes as long as so many chunks to fill its ring and load its state.
inline constexpr double kChunksToStartABlock = 6;
// From the end of one launch to the first chunk of the next, and the same in series, where launches overlap.
inline constexpr double kLaunchCycles = 8400, kSeriesLaunchCycles = 6000;
// For the scan to take the state across one segment.
inline constexpr double kScanStepCycles = 1100;

// A split must bring the cost below these shares, which cover what the model leaves out.
inline constexpr double kSplitBelow = 0.97;
// A wave that leaves multiprocessors idle has more bandwidth for each.
inline constexpr double kSeriesBelow = 0.93;
// Forward blocks that share a multiprocessor also fill each other's gaps.
inline constexpr double kPairedSeriesBelow = 0.8;
// Writing checkpoints slows each chunk, and uncut heads have more in a row.
inline constexpr double kBesideBelow = 0.9;

}  // namespace warpgauge::rwkv7
