#include <nccl.h>

#include <thread>

#include "common/launch.cuh"
#include "warpgauge/topk_nccl.h"

namespace warpgauge {
namespace {

Status status_of(ncclResult_t result, const char* kernel) {
  return result == ncclSuccess ? launched(kernel) : Status{Status::Code::cuda_error, ncclGetErrorString(result)};
}

// A non-blocking communicator may return before its work is on the stream, and nothing may follow until it is.
ncclResult_t enqueued(ncclResult_t result, const TopkGroup& group) {
  while (result == ncclInProgress) {
    std::this_thread::yield();
    if (const ncclResult_t asked = ncclCommGetAsyncError(group.communicator, &result); asked != ncclSuccess)
      return asked;
  }
  return result;
}

ncclResult_t barrier(const TopkGroup& group, Stream stream) {
  return enqueued(
      ncclAllReduce(group.barrier_word, group.barrier_word, 1, ncclInt32, ncclMax, group.communicator, stream), group);
}

// Each word of the bitmatrix is an array of its own, as the matrix is transposed.
ncclResult_t exchange(const TopkForward& args, const TopkGroup& group, Stream stream) {
  const TopkOutputs& mine = group.peers.outputs[group.peers.rank];
  ncclResult_t result = ncclGroupStart();
  const auto gather = [&](void* all, size_t row_bytes) {
    const size_t bytes = args.rows * row_bytes;
    if (result != ncclSuccess) return;
    result = ncclAllGather(static_cast<char*>(all) + group.peers.rank * bytes, all, bytes, ncclChar, group.communicator,
                           stream);
    if (result == ncclInProgress) result = ncclSuccess;  // The group's end is what to wait for.
  };
  gather(mine.y_vals, args.k * size_of(args.dtype));
  if (mine.y_indx != nullptr)
    gather(mine.y_indx, args.k * sizeof(int16_t));
  else
    gather(mine.y_indx32, args.k * sizeof(int32_t));
  for (int word = 0; mine.bitmatrix != nullptr && word < ceil_div(args.cols, 32); ++word)
    gather(mine.bitmatrix + word * round_up(args.rows * group.peers.ranks, 32), sizeof(uint32_t));
  const ncclResult_t ended = enqueued(ncclGroupEnd(), group);
  return result == ncclSuccess ? ended : result;
}

}  // namespace

Status topk_all_gather(const TopkForward& args, const TopkGroup& group, Stream stream) {
  if (!all_present(group.communicator, group.barrier_word))
    return invalid("the communicator or the barrier word is null");
  TopkPeers peers = group.peers;
  for (int rank = 0; rank < kTopkMostRanks && !group.peers_mapped; ++rank) {
    if (rank != peers.rank) peers.outputs[rank] = {};
  }
  Status status = group.peers_mapped ? status_of(barrier(group, stream), "") : Status{};
  if (status.ok()) status = topk_forward_to_peers(args, peers, stream);
  if (!status.ok() || args.rows == 0) return status;
  return status_of(group.peers_mapped ? barrier(group, stream) : exchange(args, group, stream), status.detail);
}

}  // namespace warpgauge
