#include "topk/bisection_kernel.cuh"
#include "topk/given_kernel.cuh"
#include "topk/network_kernel.cuh"
#include "topk/radix_kernel.cuh"
#include "topk/shortlist_kernel.cuh"
#include "topk/sieve_kernel.cuh"
#include "topk/warp_kernel.cuh"

namespace warpgauge {
namespace topk {
namespace {

// Launches whichever kernel a plan holds.
template <class T>
struct Launcher {
  const Selection& p;
  const Plan& chosen;
  Stream stream;

  template <class Kernel, class... Own>
  Status start(Kernel kernel, Own... own) const {
    return launch(chosen.status.detail, kernel, chosen.grid, stream, p, own...);
  }

  Status operator()(const NetworkPlan& plan) const {
    const auto with = [&]<int kSlots>() {
      return start(plan.ragged ? network_kernel<T, kSlots, true> : network_kernel<T, kSlots, false>, plan);
    };
    return plan.slots == kDozenSlots ? with.template operator()<kDozenSlots>() : with_slots(plan.slots, with);
  }
  Status operator()(const ShortlistPlan& plan) const { return start(shortlist_kernel, plan); }
  Status operator()(const WarpPlan& plan) const {
    return with_slots(plan.slots, [&]<int kSlots>() { return start(warp_kernel<T, kSlots>, plan); });
  }
  Status operator()(const BisectionPlan& plan) const {
    return start(plan.wide ? bisection_kernel<T, true> : bisection_kernel<T, false>, plan);
  }
  Status operator()(const SievePlan& plan) const {
    const int64_t warps = p.has_bits() ? ceil_div(p.args.cols, 32) * ceil_div(p.args.rows, kClearRows) : 0;
    const Grid grid{.blocks = ceil_div(warps, kClearThreads / kWarp), .threads = kClearThreads, .early_start = true};
    const Status cleared = launch(chosen.status.detail, clear_bits_kernel, grid, stream, p);
    return cleared.ok() ? start(sieve_kernel<T>, plan) : cleared;
  }
  Status operator()(const RadixPlan& plan) const { return start(radix_kernel<T>, plan); }
  Status operator()(GivenPlan /*plan*/) const { return start(given_kernel<T>); }
};

template <class T>
T* advanced(T* pointer, int64_t count) {
  return pointer == nullptr ? nullptr : pointer + count;
}

Status add_destination(Selection& p, const TopkOutputs& out, int64_t first_row) {
  const Indices indices{out.y_indx, out.y_indx32};
  if (out.y_vals == nullptr || !indices.exist()) return invalid("a tensor is null");
  if ((out.bitmatrix == nullptr) != (p.args.out.bitmatrix == nullptr))
    return invalid("either all ranks have a bitmatrix or none has");
  const int64_t first = first_row * p.args.k;
  p.packed = p.packed && aligned_to(16, out.y_vals, out.y_indx, out.y_indx32);
  p.destinations[p.destination_count++] = {advanced(static_cast<char*>(out.y_vals), first * size_of(p.args.dtype)),
                                           advanced(out.y_indx, first), advanced(out.bitmatrix, first_row),
                                           advanced(out.y_indx32, first)};
  return indices.check(p.args.cols);
}

Status run(const TopkForward& args, const TopkPeers& peers, Stream stream) {
  if (const Status status = check_sizes(args); !status.ok()) return status;
  if (peers.ranks < 1 || peers.ranks > kTopkMostRanks || peers.rank < 0 || peers.rank >= peers.ranks) {
    return invalid("ranks must be from 1 to 8, and rank below it");
  }
  if (args.rows == 0) return nothing_to_do();
  if (args.x == nullptr) return invalid("a tensor is null");
  if (const Status status = Indices{args.given_indices, args.given_indices32}.check(args.cols); !status.ok())
    return status;
  Selection p{.args = args,
              .bitmatrix_stride = round_up(args.rows * peers.ranks, 32),
              .packed = args.k <= kMostSlots && args.k == slots_for(args.k)};
  p.args.out = peers.outputs[peers.rank];
  if (args.x_stride == 0) p.args.x_stride = args.cols;
  for (int rank = 0; rank < peers.ranks; ++rank) {
    if (peers.outputs[rank].y_vals == nullptr && rank != peers.rank) continue;
    if (const Status status = add_destination(p, peers.outputs[rank], args.rows * peers.rank); !status.ok())
      return status;
  }
  return with_fitting_clusters([&](const Device& device) {
    const Plan chosen = plan(p.args, device);
    if (!chosen.status.ok()) return chosen.status;
    return with_type(args.dtype, [&]<class T>(T) { return std::visit(Launcher<T>{p, chosen, stream}, chosen.kernel); });
  });
}

}  // namespace
}  // namespace topk

Status topk_forward(const TopkForward& args, Stream stream) { return topk::run(args, {.outputs = {args.out}}, stream); }

Status topk_forward_to_peers(const TopkForward& args, const TopkPeers& peers, Stream stream) {
  return topk::run(args, peers, stream);
}

}  // namespace warpgauge
