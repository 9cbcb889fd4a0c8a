// RWKV-7's choice of kernel, for GPUs that need not be present.
#include <gtest/gtest.h>

#include <random>

#include "common/planning.h"
#include "rwkv7/plan.h"

namespace warpgauge::rwkv7 {
namespace {

const Device& h100() { return find_variant(kKnownDevices, "sm_90")->device; }

alignas(16) char memory[32];

Rwkv7Forward forward(int64_t batch, int64_t tokens, int heads, int width, DType dtype = DType::bf16) {
  return {.in = {.dtype = dtype,
                 .sequences = batch,
                 .tokens = batch * tokens,
                 .heads = heads,
                 .key_dim = width,
                 .value_dim = width},
          .workspace = {memory, 1}};
}

void expect_fit(const Plan& chosen, const Crew& crew, int slot_bytes, int other_bytes, const Device& device) {
  EXPECT_GE(crew.producers, 1);
  EXPECT_GE(crew.slots, crew.producers);
  EXPECT_LE(crew.producers + chosen.config.backward_consumers(crew.relay), chosen.config.most_warps());
  EXPECT_LE(crew.slots * slot_bytes + other_bytes + 1024, device.shared_bytes);
}

void expect_cover(const TimeSplit& split, const Rwkv7Inputs& in) {
  EXPECT_EQ(split.tokens % chunked::kChunk, 0);
  EXPECT_GE(split.tokens == 0 ? in.tokens : split.items / in.sequences * split.tokens, in.tokens / in.sequences);
  EXPECT_LE(split.workspace_bytes(in), 100'000'000U);
}

TEST(Rwkv7Plan, EveryPlanFitsItsGpu) {
  std::mt19937 random(14);
  const auto between = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
  for (const auto& [name, device] : kKnownDevices) {
    for (int round = 0; round < 500; ++round) {
      Rwkv7Forward args = forward(between(1, 5), 9 << between(0, 12), between(1, 64), 8 * between(1, 16),
                                  static_cast<DType>(between(0, 1)));
      args.in.value_dim = 8 * between(1, 16);
      const Plan ahead = plan(args, device);
      ASSERT_EQ(ahead.kernel, Kernel::chunked);
      for (const Crew& crew : {ahead.crew, ahead.summary_crew})
        expect_fit(ahead, crew, ahead.config.slot_bytes(), 0, device);
      expect_cover(ahead.split, args.in);

      const Plan back = plan(Rwkv7Backward{args.in}, device);
      args.checkpoints = {memory, 1};
      ASSERT_EQ(plan(args, device).kernel, back.kernel) << "the passes disagree on the checkpoints' format";
      ASSERT_TRUE(back.kernel == Kernel::chunked ||
                  (ahead.config.size == 128 && device.shared_bytes < h100().shared_bytes));
      if (back.kernel != Kernel::chunked) continue;
      expect_fit(back, back.crew, back.config.backward_slot_bytes(), back.config.exchanges_bytes(back.crew.relay),
                 device);
      expect_fit(back, back.summary_crew, back.config.carry_slot_bytes(), 0, device);
      expect_cover(back.split, args.in);
    }
  }
}

TEST(Rwkv7Plan, ChoosesByLengthTypeSizeAndAlignment) {
  Rwkv7Forward misaligned = forward(1, 100, 8, 64);
  misaligned.o = memory + 2;
  for (const auto& [name, device] : kKnownDevices) {
    EXPECT_EQ(plan(forward(32, 1, 64, 64), device).kernel, Kernel::decode);
    EXPECT_EQ(plan(forward(32, 8, 64, 64), device).kernel, Kernel::few_tokens);
    EXPECT_EQ(plan(forward(32, 9, 64, 96, DType::fp16), device).config, (chunked::Config{128, 2}));
    for (const Rwkv7Forward& args :
         {forward(1, 100, 8, 64, DType::fp32), forward(1, 100, 8, 60), forward(1, 100, 8, 132), misaligned})
      EXPECT_EQ(plan(args, device).kernel, Kernel::recurrent);
  }
}

TEST(Rwkv7Plan, WideHeadsFitUnlessTheyAreMostlyPadding) {
  for (const auto& [name, device] : kKnownDevices) {
    for (const DType dtype : {DType::bf16, DType::fp16}) {
      Rwkv7Forward args = forward(1, 4096, 8, 192, dtype);
      const Plan ahead = plan(args, device), back = plan(Rwkv7Backward{args.in}, device);
      ASSERT_EQ(ahead.config.size, 256) << name;
      EXPECT_TRUE(ahead.split.side_by_side()) << name;
      expect_fit(ahead, ahead.crew, ahead.config.slot_bytes(), 0, device);
      ASSERT_EQ(back.kernel, Kernel::chunked) << name;
      expect_fit(back, back.crew, back.config.carry_slot_bytes(), 0, device);
      args.in.key_dim = 64;
      EXPECT_EQ(plan(args, device).kernel, Kernel::recurrent) << name;
    }
  }
}

TEST(Rwkv7Plan, TwoBackwardBlocksInTwoPartsShareAnH100sMultiprocessor) {
  const Plan back = plan(Rwkv7Backward{forward(8, 4096, 64, 64, DType::fp16).in}, h100());
  const int bytes = back.config.exchange_bytes() + back.crew.slots * back.config.backward_slot_bytes();
  EXPECT_LE(2 * (bytes + chunked::kSharedArguments + 1024), 228 << 10);
}

TEST(Rwkv7Plan, SplitsTimeOnlyForFewHeadsAndWithAWorkspace) {
  Rwkv7Forward few = forward(1, 16384, 8, 64);
  EXPECT_GE(plan(few, h100()).split.items, 8);
  EXPECT_EQ(plan(forward(8, 4096, 64, 64), h100()).split.tokens, 0);
  few.workspace = {};
  EXPECT_EQ(plan(few, h100()).split.tokens, 0);
}

TEST(Rwkv7Plan, SplitsPackedSequencesUnlessTheyAreManyAndShort) {
  const int64_t bounds = 0;
  const auto segment_tokens = [&](int sequences, int tokens) {
    Rwkv7Inputs in = forward(1, tokens, 64, 64).in;
    in.sequences = sequences, in.cu_seqlens = &bounds;
    return backward_split(in, h100()).tokens;
  };
  EXPECT_GT(segment_tokens(2, 1024), 0);
  EXPECT_EQ(segment_tokens(32, 1024), 0);
  EXPECT_GT(segment_tokens(32, 16384), 0);
}

TEST(Rwkv7Plan, DecodingStepsInAPackedBatchCostFewBlocksAndNoWorkspace) {
  const int64_t bounds = 0;
  Rwkv7Forward args = forward(1, 9392, 32, 64);
  args.in.cu_seqlens = &bounds;
  const TimeSplit alone = plan(args, h100()).split;
  args.in.sequences = 1201;
  const TimeSplit mixed = plan(args, h100()).split;
  EXPECT_GT(mixed.shortest, 1);
  EXPECT_LT(mixed.places, args.in.sequences / 4);
  EXPECT_EQ(mixed.workspace_bytes(args.in), alone.workspace_bytes(args.in));
}

TEST(Rwkv7Plan, RunsSegmentsInSeriesWhereTheLastWaveWouldBeNearlyEmpty) {
  for (auto [name, device] : kKnownDevices) {
    // Where memory is the limit, a nearly empty wave has it all to itself, and little is lost.
    device.memory_bytes_per_cycle = std::max(device.memory_bytes_per_cycle, 12 * device.multiprocessors);
    for (const int waves : {1, 2}) {
      const Rwkv7Inputs in = forward(1, 8192, waves * device.multiprocessors + 4, 128).in;
      for (const TimeSplit& split : {forward_split(in, device), backward_split(in, device)}) {
        EXPECT_EQ(split.launch_blocks, waves * device.multiprocessors) << name;
        EXPECT_EQ(split.workspace_bytes(in), sizeof(float) * in.heads * 128 * 128) << name;
      }
    }
    EXPECT_EQ(backward_split(forward(2, 8192, device.multiprocessors, 128).in, device).tokens, 0) << name;
  }
}

TEST(Rwkv7Plan, LeavesTheRebuildUncutWhereTheCarryFitsBesideIt) {
  const auto is_cut = [](int heads, const char* name) {
    const Device& device = find_variant(kKnownDevices, name)->device;
    Rwkv7Forward args = forward(1, 16384, heads, 64);
    args.checkpoints = {memory, 1};
    return plan_rebuild(args, backward_split(args.in, device), device).split.tokens > 0;
  };
  EXPECT_FALSE(is_cut(32, "sm_90"));
  EXPECT_FALSE(is_cut(64, "sm_90"));
  EXPECT_TRUE(is_cut(8, "sm_90"));
  EXPECT_TRUE(is_cut(32, "sm_80"));
}

TEST(Rwkv7Plan, RelaysUnlessSequencesAreManyAndBriefOrRoomIsShort) {
  const auto relays = [](const Rwkv7Forward& args, const char* name) {
    return plan(Rwkv7Backward{args.in}, find_variant(kKnownDevices, name)->device).crew.relay;
  };
  EXPECT_TRUE(relays(forward(8, 4096, 64, 64), "sm_90"));
  EXPECT_TRUE(relays(forward(1, 64, 64, 32), "sm_100"));
  EXPECT_FALSE(relays(forward(8, 64, 64, 64), "sm_90"));
  EXPECT_FALSE(relays(forward(8, 4096, 64, 64, DType::fp16), "sm_90"));
  EXPECT_FALSE(relays(forward(8, 4096, 64, 64), "sm_80"));
}

TEST(Rwkv7Plan, ThreeBlocksOfBriefSequencesShareAMultiprocessor) {
  const Plan back = plan(Rwkv7Backward{forward(8, 64, 64, 64).in}, h100());
  const int bytes = back.config.exchange_bytes() + back.crew.slots * back.config.backward_slot_bytes();
  EXPECT_GE(back.crew.slots, 2);
  EXPECT_LE(3 * (bytes + 2048), 228 << 10);
  EXPECT_LE(3 * (back.config.consumers() + back.crew.producers), back.config.most_warps());
}

TEST(Rwkv7Plan, KeepsLittleRoomForTheRecurrentKernelsUnlessTheShapeNeedsThem) {
  for (const auto& [name, device] : kKnownDevices) {
    EXPECT_EQ(recurrent_heads_at_once(forward(8, 4096, 64, 64).in, device), 2) << name;
    EXPECT_EQ(recurrent_heads_at_once(forward(8, 4096, 64, 64, DType::fp32).in, device), 64) << name;
  }
}

}  // namespace
}  // namespace warpgauge::rwkv7
