#include "operators/topk/ranks_gpu.h"

#include <algorithm>
#include <future>

#ifdef WARPGAUGE_NCCL
#include <nccl.h>

#include "harness/device/late_libraries.h"
#include "warpgauge/topk_nccl.h"
#endif

namespace warpgauge::operators {
namespace {

using Arguments = std::function<TopkForward(const Call&)>;

TopkForward share_of(TopkForward whole, const Call& call, int rank, int ranks) {
  whole.rows /= ranks;
  const int64_t first = whole.rows * rank;
  whole.x = static_cast<const char*>(whole.x) + first * whole.x_stride * size_of(call.problem->dtype);
  if (whole.given_indices != nullptr) whole.given_indices += first * whole.k;
  if (whole.given_indices32 != nullptr) whole.given_indices32 += first * whole.k;
  if (whole.lengths != nullptr) whole.lengths += first;
  whole.n_rows = {std::max<int64_t>(whole.n_rows.on_host - first, 0)};
  return whole;
}

// A stream that forks from the caller's and joins it again.
struct Branch {
  std::shared_ptr<CUstream_st> stream = make_stream();
  std::shared_ptr<CUevent_st> done = make_event(cudaEventDisableTiming);
};

Runner simulated(int ranks, const Arguments& arguments) {
  return {[arguments, ranks, ready = make_event(cudaEventDisableTiming),
           branches = std::vector<Branch>(ranks)](const Call& call) {
    TopkPeers peers{.ranks = ranks};
    for (int rank = 0; rank < ranks; ++rank) peers.outputs[rank] = topk_outputs(call, rank);
    check(cudaEventRecord(ready.get(), stream_of(call)));
    std::string kernel;
    for (const Branch& branch : branches) {
      check(cudaStreamWaitEvent(branch.stream.get(), ready.get()));
      kernel = kernel_of(
          topk_forward_to_peers(share_of(arguments(call), call, peers.rank, ranks), peers, branch.stream.get()));
      check(cudaEventRecord(branch.done.get(), branch.stream.get()));
      check(cudaStreamWaitEvent(stream_of(call), branch.done.get()));
      ++peers.rank;
    }
    return kernel + " simulated";
  }};
}

#ifdef WARPGAUGE_NCCL

// Each rank works on its own GPU's copy of the inputs and outputs.
class NcclRanks {
 public:
  NcclRanks(int count, bool prefer_mapping, Arguments arguments)
      : arguments_(std::move(arguments)), mapped_(prefer_mapping) {
    std::vector<ncclComm_t> communicators(count);
    const ncclResult_t result = ncclCommInitAll(communicators.data(), count, nullptr);
    if (result != ncclSuccess) throw std::runtime_error(std::string("NCCL fault: ") + ncclGetErrorString(result));
    for (int rank = 0; rank < count; ++rank) {
      check(cudaSetDevice(rank));
      // Taking the function's address would bind it as the program loads.
      ranks_.push_back({{communicators[rank], [](ncclComm_t communicator) { ncclCommDestroy(communicator); }}});
      for (int peer = 0; peer < count; ++peer) {
        const cudaError_t error = peer == rank ? cudaSuccess : cudaDeviceEnablePeerAccess(peer, 0);
        mapped_ = mapped_ && (error == cudaSuccess || error == cudaErrorPeerAccessAlreadyEnabled);
        cudaGetLastError();
      }
    }
    check(cudaSetDevice(0));
  }

  void stage(const Call& call) {
    for (int index = 0; index < std::ssize(ranks_); ++index) {
      Call& mirrored = ranks_[index].mirrors[&call].call;
      mirrored = call;
      for (auto& [name, view] : mirrored.inputs) view.data = mirror(index, "input " + name, view, call);
      for (auto& [name, copies] : mirrored.outputs) copies.front().data = mirror(index, name, copies.at(index), call);
    }
  }

  // Enqueues from a thread per rank, as NCCL blocks until all have called.
  std::string run(const Call& call) {
    TopkPeers peers{.ranks = static_cast<int>(ranks_.size())};
    for (int index = 0; index < peers.ranks; ++index)
      peers.outputs[index] = arguments_(ranks_[index].mirrors.at(&call).call).out;
    check(cudaEventRecord(ready_.get(), stream_of(call)));
    std::vector<std::future<std::string>> kernels;
    for (; peers.rank < peers.ranks; ++peers.rank) {
      kernels.push_back(std::async(peers.rank == 0 ? std::launch::deferred : std::launch::async,
                                   [this, peers, &call] { return enqueue(peers, call); }));
    }
    std::string kernel;
    for (auto& enqueued : kernels) kernel = enqueued.get();
    for (const Rank& rank : ranks_) check(cudaStreamWaitEvent(stream_of(call), rank.branch.done.get()));
    return kernel + (mapped_ ? " nccl_barriers" : " nccl_transport");
  }

  void collect(const Call& call) const {
    for (int index = 0; index < std::ssize(ranks_); ++index) {
      for (const auto& [name, copies] : call.outputs)
        copy(copies.at(index).data, ranks_[index].mirrors.at(&call).memory.at(name).get(), copies.at(index), call);
    }
  }

 private:
  // One rank's copy of one set of buffers.
  struct Mirror {
    std::map<std::string, std::shared_ptr<char>> memory;
    Call call;
  };

  struct Rank {
    std::shared_ptr<ncclComm> communicator;
    Branch branch;
    std::shared_ptr<char> barrier_word = make_device_memory(sizeof(int32_t));
    std::map<const Call*, Mirror> mirrors;
  };

  static size_t extent(const View& view) {
    return view.count() == 0 ? 0 : view.at(view.count() - 1) + size_of(view.type) - view.data;
  }

  static void copy(void* to, const void* from, const View& view, const Call& call) {
    check(cudaMemcpyAsync(to, from, extent(view), cudaMemcpyDefault, stream_of(call)));
  }

  char* mirror(int index, const std::string& name, const View& view, const Call& call) {
    std::shared_ptr<char>& memory = ranks_[index].mirrors[&call].memory[name];
    check(cudaSetDevice(index));
    if (!memory) memory = make_device_memory(extent(view) + 1);
    check(cudaSetDevice(0));
    copy(memory.get(), view.data, view, call);
    return memory.get();
  }

  std::string enqueue(const TopkPeers& peers, const Call& call) const {
    const Rank& rank = ranks_[peers.rank];
    const Call& mirrored = rank.mirrors.at(&call).call;
    const TopkGroup group{rank.communicator.get(), peers, mapped_, reinterpret_cast<int32_t*>(rank.barrier_word.get())};
    check(cudaSetDevice(peers.rank));
    check(cudaStreamWaitEvent(rank.branch.stream.get(), ready_.get()));
    std::string kernel = kernel_of(topk_all_gather(share_of(arguments_(mirrored), mirrored, peers.rank, peers.ranks),
                                                   group, rank.branch.stream.get()));
    check(cudaEventRecord(rank.branch.done.get(), rank.branch.stream.get()));
    return kernel;
  }

  Arguments arguments_;
  bool mapped_;
  std::shared_ptr<CUevent_st> ready_ = make_event(cudaEventDisableTiming);
  std::vector<Rank> ranks_;
};

#endif

}  // namespace

TopkOutputs topk_outputs(const Call& call, int rank) {
  const bool narrow = std::ranges::find(call.problem->outputs, "y_indx", &TensorSpec::name)->type == Element::int16;
  return {.y_vals = call.out("y_vals", rank),
          .y_indx = narrow ? call.out<int16_t>("y_indx", rank) : nullptr,
          .bitmatrix = call.out<uint32_t>("bitmatrix", rank),
          .y_indx32 = narrow ? nullptr : call.out<int32_t>("y_indx", rank)};
}

Runner all_gather_runner(const Case& problem, const Arguments& arguments) {
  const int ranks = static_cast<int>(problem.axis("ranks"));
#ifdef WARPGAUGE_NCCL
  int gpus = 0;
  check(cudaGetDeviceCount(&gpus));
  if (gpus >= ranks) {
    open_late(WARPGAUGE_NCCL);
    const auto group = std::make_shared<NcclRanks>(ranks, problem.axis("transport") == 0, arguments);
    return {.run = [group](const Call& call) { return group->run(call); },
            .capturable = false,
            .stage_inputs = [group](const Call& call) { group->stage(call); },
            .collect_outputs = [group](const Call& call) { group->collect(call); }};
  }
#endif
  if (problem.axis("transport") != 0) throw Declined("the NCCL transport needs a build with NCCL and a GPU per rank");
  return simulated(ranks, arguments);
}

}  // namespace warpgauge::operators
