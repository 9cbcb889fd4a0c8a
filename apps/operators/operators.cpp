#include "operators/operators.h"

#include "build_info.h"

namespace warpgauge::operators {

harness::Operators all_operators() {
  harness::Operators operators;
  add_softmax(operators);
  add_topk(operators);
  add_sse(operators);
  add_rwkv7(operators);
#ifdef WARPGAUGE_WITH_CUDA
  bind_softmax_kernels(operators);
  bind_topk_kernels(operators);
  bind_sse_kernels(operators);
  bind_rwkv7_kernels(operators);
#endif
  for (harness::Operator& op : operators) {
    for (harness::Implementation& implementation : op.implementations)
      implementation.source_hash = source_hash(op.family);
  }
  return operators;
}

}  // namespace warpgauge::operators
