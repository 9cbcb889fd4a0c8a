// The library's refusals and size queries, which need no GPU.
#include <gtest/gtest.h>

#include "common/device.h"
#include "operators/tensors.h"
#include "warpgauge/device.h"

namespace warpgauge {
namespace {

alignas(16) int32_t memory[4];

// Gives every tensor an address, so that only the size can be at fault.
struct AnyAddress {
  template <class T>
  const AnyAddress& operator()(std::string_view name, T*& tensor) const {
    const bool is_alternative = name.ends_with("32") || name == "b" || name == "db" || name == "slots";
    if (!is_alternative) tensor = reinterpret_cast<T*>(memory);
    return *this;
  }
};

template <class Arguments>
Arguments complete(Arguments args) {
  visit_tensors(args, AnyAddress());
  return args;
}

TEST(Library, RefusesBadSizes) {
  for (const auto& [status, cause] : std::initializer_list<std::pair<Status, std::string_view>>{
           {softmax_forward(complete(SoftmaxForward{.rows = 2, .cols = 8, .x_stride = 4}), nullptr), "row stride"},
           {softmax_backward(complete(SoftmaxBackward{.rows = -1, .cols = 8}), nullptr), "rows must not be negative"},
           {topk_forward(complete(TopkForward{.rows = 1, .cols = 8, .k = 9}), nullptr), "k must"},
           {topk_backward(complete(TopkBackward{.rows = 1, .cols = 32768, .k = 1}), nullptr), "32767"},
           {topk_routing(complete(TopkRouting{.count = 1, .cols = 32768}), {}, nullptr), "32767"},
           {router_forward(complete(RouterForward{.gate = {.rows = 1, .cols = 10, .k = 2}, .groups = 4}), nullptr),
            "groups must divide"},
           {router_forward(
                complete(RouterForward{.gate = {.rows = 1, .cols = 8, .k = 5}, .groups = 4, .groups_kept = 2}),
                nullptr),
            "k is above"},
           {router_backward(complete(RouterBackward{.gate = {.rows = 1, .cols = 1025, .k = 1}}), nullptr), "1024"},
           {router_blocks(complete(RouterBlocks{.count = 1, .cols = 8}), {}, nullptr), "block must"},
           {sse_forward(complete(SseForward{
                            .shape = {.tokens = 1, .heads = 1, .key_dim = 8, .value_dim = 8, .partitions = 257}}),
                        nullptr),
            "partitions must"},
           {rwkv7_forward(
                complete(Rwkv7Forward{.in = {.sequences = 1, .tokens = 1, .heads = 1, .key_dim = 257, .value_dim = 1}}),
                nullptr),
            "key_dim"},
           {plan_as_device("sm_75"), "no such architecture"}}) {
    EXPECT_EQ(status.code, Status::Code::invalid_argument) << cause;
    EXPECT_NE(std::string_view(status.detail).find(cause), std::string::npos) << status.detail;
  }
}

TEST(Library, StartsEarlyOnlyWhereGraphsKnowHow) {
  EXPECT_TRUE(can_start_early(12030, 13000));
  EXPECT_FALSE(can_start_early(12020, 13000) || can_start_early(13000, 12020));
}

TEST(Library, Rwkv7BackwardStaysWithinItsScratchBudget) {
  const Rwkv7Inputs in{.sequences = 8, .tokens = 32768, .heads = 64, .key_dim = 64, .value_dim = 64};
  EXPECT_LE(rwkv7_backward_workspace({in}), 1'200'000'000U);
  EXPECT_LE(rwkv7_backward_workspace({.in = in, .checkpoints = {memory, 1}}), rwkv7_backward_workspace({in}));
}

TEST(Library, Rwkv7sMemoryFollowsTheTokensAndNotTheSequences) {
  const int64_t bounds = 0;
  for (const DType dtype : {DType::bf16, DType::fp16, DType::fp32}) {
    const auto bytes = [&](int64_t sequences) {
      const Rwkv7Inputs in{.dtype = dtype,
                           .sequences = sequences,
                           .tokens = 16384,
                           .heads = 32,
                           .key_dim = 64,
                           .value_dim = 64,
                           .cu_seqlens = &bounds};
      return rwkv7_checkpoint_bytes(in) + rwkv7_forward_workspace(in) + rwkv7_backward_workspace({in});
    };
    EXPECT_LE(bytes(16384), bytes(1) + bytes(1) / 100);
  }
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
