// Top-k with all-gather over NCCL. Link warpgauge::nccl for it.
#pragma once

#include "warpgauge/topk.h"

struct ncclComm;

namespace warpgauge {

struct TopkGroup {
  ncclComm* communicator = nullptr;
  TopkPeers peers;
  // If false, only this rank's entry of `peers.outputs` is used, and NCCL carries the rows.
  bool peers_mapped = true;
  int32_t* barrier_word = nullptr;  // Four bytes of this rank's device memory.
};

// Every rank calls this with the same sizes, each from a thread or process of its own. It waits on the stream until all
// ranks are done with their outputs' old contents, and again until all rows have arrived. With a non-blocking
// communicator it returns once NCCL has put its work on the stream.
Status topk_all_gather(const TopkForward& args, const TopkGroup& group, Stream stream);

}  // namespace warpgauge
