#include "operators/operators.h"

#include "build_info.h"

#ifdef WARPGAUGE_WITH_CUDA
#include "harness/base/text.h"
#include "operators/binding.h"
#include "warpgauge/device.h"
#endif

namespace warpgauge::operators {

harness::Operators all_operators() {
  harness::Operators operators;
  add_softmax(operators);
  add_topk(operators);
  add_router(operators);
  add_sse(operators);
  add_rwkv7(operators);
#ifdef WARPGAUGE_WITH_CUDA
  bind_softmax_kernels(operators);
  bind_topk_kernels(operators);
  bind_router_kernels(operators);
  bind_sse_kernels(operators);
  bind_rwkv7_kernels(operators);
#endif
  for (harness::Operator& op : operators) {
    for (harness::Implementation& implementation : op.implementations)
      implementation.source_hash = source_hash(op.family);
  }
  return operators;
}

void plan_as([[maybe_unused]] const std::string& architecture) {
#ifdef WARPGAUGE_WITH_CUDA
  if (!plan_as_device(architecture.c_str()).ok())
    refuse("unknown --as-device '{}'{}", architecture, suggest(architecture, list_variants(known_architecture)));
#endif
}

}  // namespace warpgauge::operators
