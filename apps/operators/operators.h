#pragma once

#include "harness/model/operator.h"

namespace warpgauge::operators {

harness::Operators all_operators();
// Makes the built-in kernels choose as for another architecture. Refuses an unknown one.
void plan_as(const std::string& architecture);

// Each family has a file that describes it, and one that binds its GPU code in a build with CUDA.
void add_softmax(harness::Operators& operators);
void bind_softmax_kernels(harness::Operators& operators);
void add_topk(harness::Operators& operators);
void bind_topk_kernels(harness::Operators& operators);
void add_router(harness::Operators& operators);
void bind_router_kernels(harness::Operators& operators);
void add_sse(harness::Operators& operators);
void bind_sse_kernels(harness::Operators& operators);
void add_rwkv7(harness::Operators& operators);
void bind_rwkv7_kernels(harness::Operators& operators);

}  // namespace warpgauge::operators
