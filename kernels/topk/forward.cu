#include "topk/bisection_kernel.cuh"
#include "topk/given_kernel.cuh"
#include "topk/network_kernel.cuh"
#include "topk/radix_kernel.cuh"
#include "topk/sieve_kernel.cuh"
#include "topk/warp_kernel.cuh"

namespace warpgauge {
namespace topk {
namespace {

template <class T>
auto kernel_for(const ForwardPlan& plan) {
  using Kernel = ForwardPlan::Kernel;
  if (plan.kernel == Kernel::network) return network_kernel_for<T>(plan);
  if (plan.kernel == Kernel::warp) return with_slots(plan.slots, [&]<int kSlots>() { return warp_kernel<T, kSlots>; });
  if (plan.kernel == Kernel::given) return given_kernel<T>;
  if (plan.kernel == Kernel::sieve) return sieve_kernel<T>;
  if (plan.kernel == Kernel::radix) return radix_kernel<T>;
  return plan.kernel == Kernel::wide_bisection ? bisection_kernel<T, true> : bisection_kernel<T, false>;
}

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
    p.plan = plan(p.args, device);
    if (!p.plan.status.ok()) return p.plan.status;
    if (const Status status = launch(p.plan.status.detail, clear_bits_kernel, p.plan.clearing, stream, p); !status.ok())
      return status;
    return with_type(args.dtype, [&]<class T>(T) {
      return launch(p.plan.status.detail, kernel_for<T>(p.plan), p.plan.grid, stream, p);
    });
  });
}

}  // namespace
}  // namespace topk

Status topk_forward(const TopkForward& args, Stream stream) { return topk::run(args, {.outputs = {args.out}}, stream); }

Status topk_forward_to_peers(const TopkForward& args, const TopkPeers& peers, Stream stream) {
  return topk::run(args, peers, stream);
}

}  // namespace warpgauge
