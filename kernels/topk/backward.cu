#include "select/scatter.cuh"
#include "topk/plan.h"

namespace warpgauge {
namespace topk {
namespace {

template <class T, bool kSoftmax>
struct Rule : Gather<T, T, kSoftmax> {
  template <class ForEach, class Team>
  __device__ auto gradient([[maybe_unused]] ForEach for_each_entry, [[maybe_unused]] Team team) const {
    if constexpr (kSoftmax)
      return softmax_gradient(for_each_entry, team);
    else
      return [](Entry entry) { return entry.dy; };
  }
};

template <class T, bool kSoftmax>
Status launch_rule(const TopkBackward& args, Stream stream) {
  const Rule<T, kSoftmax> rule{{static_cast<const T*>(args.x), static_cast<const T*>(args.dy_vals),
                                args.x_stride == 0 ? args.cols : args.x_stride}};
  return scatter<T>({args.rows, args.cols, args.k, {args.y_indx, args.y_indx32}, args.dx, args.n_rows}, rule,
                    args.dtype, args.variant, stream);
}

}  // namespace
}  // namespace topk

Status topk_backward(const TopkBackward& args, Stream stream) {
  using namespace topk;
  if (const Status status = check_sizes(args); !status.ok()) return status;
  if (args.rows == 0) return nothing_to_do();
  const Indices indices{args.y_indx, args.y_indx32};
  if (!all_present(args.x, args.dy_vals, args.dx) || !indices.exist()) return invalid("a tensor is null");
  if (const Status status = indices.check(args.cols); !status.ok()) return status;
  return with_type(args.dtype, [&]<class T>(T) {
    return args.apply_softmax ? launch_rule<T, true>(args, stream) : launch_rule<T, false>(args, stream);
  });
}

}  // namespace warpgauge
