// The library's refusals and size queries, which need no GPU.
#include <gtest/gtest.h>

#include "warpgauge/device.h"
#include "warpgauge/router.h"
#include "warpgauge/rwkv7.h"
#include "warpgauge/softmax.h"
#include "warpgauge/sse.h"
#include "warpgauge/topk.h"

namespace warpgauge {
namespace {

alignas(16) int32_t memory[4];

TEST(Library, RefusesBadSizes) {
  for (const Status status : {softmax_forward({.rows = 2, .cols = 8, .x = memory, .y = memory, .x_stride = 4}, nullptr),
                              topk_forward({.rows = 1, .cols = 8, .k = 9}, nullptr),
                              topk_backward({.rows = 1,
                              .cols = 32768,
                              .k = 1,
                              .x = memory,
                              .y_indx = reinterpret_cast<int16_t*>(memory),
                              .dy_vals = memory,
                              .dx = memory},
                                            nullptr),
                              router_forward({.gate = {.cols = 10, .k = 2}, .groups = 4}, nullptr),
                              router_forward({.gate = {.cols = 8, .k = 5}, .groups = 4, .groups_kept = 2}, nullptr),
                              plan_as_device("sm_75"), sse_forward({.shape = {.partitions = 257}}, nullptr),
                              rwkv7_forward({.in = {.key_dim = 257, .value_dim = 1}}, nullptr)}) {
    EXPECT_EQ(status.code, Status::Code::invalid_argument) << status.detail;
  }
}

TEST(Library, Rwkv7BackwardStaysWithinItsScratchBudget) {
  const Rwkv7Inputs in{.sequences = 8, .tokens = 32768, .heads = 64, .key_dim = 64, .value_dim = 64};
  EXPECT_LE(rwkv7_backward_workspace({in}), 1'200'000'000U);
  EXPECT_EQ(rwkv7_backward_workspace({in}),
            rwkv7_backward_workspace({.in = in, .checkpoints = {memory, 1}}) + rwkv7_checkpoint_bytes(in));
}

TEST(Library, Rwkv7SavesNoMoreThanTwoBytesOfStateForEveryChunk) {
  for (const int width : {8, 40, 64, 96, 128, 256}) {
    for (const DType dtype : {DType::bf16, DType::fp16, DType::fp32}) {
      const Rwkv7Inputs in{
          .dtype = dtype, .sequences = 1, .tokens = 4096, .heads = 1, .key_dim = width, .value_dim = width};
      EXPECT_LE(rwkv7_checkpoint_bytes(in), 258U * width * width * 17 / 8) << width;
    }
  }
}

TEST(Library, RefusesAPoolBesideOtherStates) {
  void* any = memory;
  const Rwkv7Inputs in{DType::bf16, false, 1, 1, 1, 64, 64, any, any, any, any, any, any};
  for (const Rwkv7Forward& args :
       {Rwkv7Forward{.in = in, .o = any, .pool = {.states = any, .entries = 1}},
        Rwkv7Forward{
            .in = in, .o = any, .final_state = static_cast<float*>(any), .pool = {any, DType::fp16, 1, memory}}})
    EXPECT_EQ(rwkv7_forward(args, nullptr).code, Status::Code::invalid_argument);
}

TEST(Library, RefusesAWorkspaceThatIsTooSmall) {
  void* any = memory;
  const Rwkv7Backward args{
      {DType::bf16, false, 1, 64, 1, 64, 64, any, any, any, any, any, any}, any, nullptr, any, any, any, any, any, any};
  EXPECT_EQ(rwkv7_backward(args, {any, rwkv7_backward_workspace(args) - 1}, nullptr).code,
            Status::Code::workspace_too_small);
  const TopkRouting routing{100, 8, static_cast<int16_t*>(any), memory, memory, memory};
  EXPECT_EQ(topk_routing(routing, {any, topk_routing_workspace(routing) - 1}, nullptr).code,
            Status::Code::workspace_too_small);
}

}  // namespace
}  // namespace warpgauge
