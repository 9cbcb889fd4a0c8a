#include "router/keyed_kernel.cuh"
#include "router/lane_kernel.cuh"
#include "router/plain_kernel.cuh"
#include "router/warp_kernel.cuh"

namespace warpgauge {
namespace router {
namespace {

template <class T, bool kBiased, RouterScore kScore>
auto keyed_kernel_for(const Plan& plan) {
  if (plan.kernel != Plan::Kernel::lane) return keyed_kernel<T, kBiased, kScore>;
  constexpr int kMostWarps = kBiased ? 2 : 1;
  if (plan.grid.threads > kWarp) return lane_kernel<T, kBiased, kScore, kMostWarps>;
  return lane_kernel<T, kBiased, kScore, 1>;
}

template <class T>
auto kernel_for(const Problem& p) {
  using select::with_slots;
  const Plan& plan = p.plan;
  if (plan.kernel == Plan::Kernel::warp) {
    return with_slots(plan.slots, [&]<int kSlots>() {
      if (!is_keyed(p.args)) return warp_kernel<T, kSlots, false>;
      return plan.full ? warp_kernel<T, kSlots, true, true> : warp_kernel<T, kSlots, true>;
    });
  }
  if (plan.kernel == Plan::Kernel::plain)
    return with_slots<kMostPlainSlots>(plan.slots, [&]<int kSlots>() { return plain_kernel<T, kSlots>; });
  using enum RouterScore;
  if (p.args.bias == nullptr) return keyed_kernel_for<T, false, softmax>(plan);
  if (p.args.gate.score == softmax) return keyed_kernel_for<T, true, softmax>(plan);
  return p.args.gate.score == sigmoid ? keyed_kernel_for<T, true, sigmoid>(plan)
                                      : keyed_kernel_for<T, true, sqrt_softplus>(plan);
}

Status check_groups(const RouterForward& args) {
  if (args.groups < 1 || args.gate.cols % args.groups != 0) return invalid("groups must divide cols, the experts");
  if (args.groups_kept < 1 || args.groups_kept > args.groups) return invalid("groups_kept must be from 1 to groups");
  return args.gate.k <= args.gate.cols / args.groups * args.groups_kept
             ? Status{}
             : invalid("k is above the number of experts that stay in groups_kept groups");
}

}  // namespace
}  // namespace router

Status router_forward(const RouterForward& given, Stream stream) {
  using namespace router;
  RouterForward args = given;
  RouterGate& gate = args.gate;
  if (args.groups_kept == 0) args.groups_kept = args.groups;
  if (const Status status = check(gate); !status.ok()) return status;
  if (const Status status = check_groups(args); !status.ok()) return status;
  if (gate.rows == 0) return nothing_to_do();
  if (!all_present(gate.x, args.weights, args.ids)) return invalid("a tensor is null");
  if (gate.x_stride == 0) gate.x_stride = gate.cols;
  if (args.groups_kept == args.groups) args.groups = args.groups_kept = 1;
  const Problem p{args, plan(args, current_device()),
                  gate.k == select::slots_for(gate.k) && aligned_to(16, args.weights, args.ids)};
  if (!p.plan.status.ok()) return p.plan.status;
  return with_type(gate.dtype,
                   [&]<class T>(T) { return launch(p.plan.status.detail, kernel_for<T>(p), p.plan.grid, stream, p); });
}

}  // namespace warpgauge
