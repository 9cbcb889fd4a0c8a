#include "select/counting_sort.h"
#include "warpgauge/router.h"

namespace warpgauge {

size_t router_blocks_workspace(const RouterBlocks& args) {
  return select::counting_sort_workspace(args.count, args.cols);
}

Status router_blocks(const RouterBlocks& args, Workspace workspace, Stream stream) {
  if (args.cols < 1 || args.cols > INT16_MAX) return invalid("cols must be from 1 to 32767");
  if (args.block < 1) return invalid("block must be at least 1");
  if (args.count < 0 || args.count > INT32_MAX) return invalid("rows * k must be below 2^31, as the tables are int32");
  const int64_t capacity = router_block_count(args.count, args.cols, args.block) * args.block;
  if (capacity > INT32_MAX) return invalid("the blocks must have fewer than 2^31 entries, as the tables are int32");
  if (args.n_padded == nullptr || (args.count > 0 && args.ids == nullptr) ||
      (capacity > 0 && !all_present(args.sorted_ids, args.block_experts)))
    return invalid("a tensor is null");
  return select::counting_sort({.count = args.count,
                                .cols = args.cols,
                                .indices = {nullptr, args.ids},
                                .block = args.block,
                                .sorted = args.sorted_ids,
                                .capacity = capacity,
                                .filler = static_cast<int>(args.count),
                                .block_cols = args.block_experts,
                                .end = args.n_padded},
                               workspace, stream);
}

}  // namespace warpgauge
