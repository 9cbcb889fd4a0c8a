#include "select/counting_sort.h"
#include "warpgauge/topk.h"

namespace warpgauge {

size_t topk_routing_workspace(const TopkRouting& args) {
  return select::counting_sort_workspace(args.count, args.cols);
}

Status topk_routing(const TopkRouting& args, Workspace workspace, Stream stream) {
  const select::Indices indices{args.y_indx, args.y_indx32};
  if (args.cols < 1 || args.cols > kTopkMostCols) return invalid("cols must be from 1 to 32767");
  if (args.count < 0 || args.count > INT32_MAX) return invalid("rows * k must be below 2^31, as the tables are int32");
  if (args.col_sum == nullptr ||
      (args.count > 0 && !(indices.exist() && all_present(args.col_sorted_indx, args.row_sorted_indx))))
    return invalid("a tensor is null");
  if (const Status status = indices.check(args.cols); !status.ok()) return status;
  return select::counting_sort({.count = args.count,
                                .cols = args.cols,
                                .indices = indices,
                                .sorted = args.col_sorted_indx,
                                .capacity = args.count,
                                .col_sum = args.col_sum,
                                .places = args.row_sorted_indx},
                               workspace, stream);
}

}  // namespace warpgauge
