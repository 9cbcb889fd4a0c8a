#include "operators/rwkv7/cases.h"

#include <numeric>

#include "operators/rwkv7/heads.h"

namespace warpgauge::operators {
namespace {

constexpr float kStrongestTrainedDecay = -0.6065F;

enum Values {
  kTrained,
  kSlowDecay,
  kStrongDecay,
  kMixedDecay,
  kMinusInfDecay,
  kRepeatedKeys,
  kFastDecay,
  kHugeV,
  kTinyR,
  kScaledUp,
  kScaledDown,
  kOutliers,
  kZeroV,
  kOneToken,
  kHalfPadded
};

Fill decay_fill(int64_t values) {
  switch (values) {
    case kSlowDecay:
      return {Fill::Kind::sigmoid, 0, -1e-4F};
    case kStrongDecay:
      return {Fill::Kind::uniform, -30, -5};
    case kMixedDecay:
      return {Fill::Kind::sigmoid, 0, kStrongestTrainedDecay, 0.005F, -30};
    case kMinusInfDecay:
      return {Fill::Kind::sigmoid, 0, kStrongestTrainedDecay, 0.0005F, kMinusInfinity};
    case kOneToken:
      return {Fill::Kind::sigmoid, 0, -0.01F};
    case kFastDecay:
      return {Fill::Kind::uniform, -3.5F, -2};
    default:
      return {Fill::Kind::sigmoid, 0, kStrongestTrainedDecay};
  }
}

// Cuts crowd towards the start, so lengths are very uneven, and some may be 0. The last few sequences are `steps`.
Tensor uneven_bounds(int64_t sequences, int64_t steps, int64_t tokens) {
  require_range("sequences", static_cast<double>(sequences), 1, 1 << 24);
  if (steps >= sequences || steps > tokens) refuse("decoding must be below sequences, and must not exceed the tokens");
  Tensor bounds({sequences + 1});
  for (int64_t at = 1; at < sequences; ++at) {
    const double cut = std::floor(std::pow(unit_interval(scramble(at)), 3) * static_cast<double>(tokens - steps));
    bounds.values[at] = at <= steps ? static_cast<double>(tokens - at) : cut;
  }
  bounds.values.back() = static_cast<double>(tokens);
  std::ranges::sort(bounds.values);
  return bounds;
}

// A stride that shares no factor with the pool's size scatters the sequences over distinct entries.
Tensor scattered_slots(int64_t sequences, int64_t entries, int64_t skipped_pct) {
  int64_t stride = entries / 2 + 1;
  while (std::gcd(stride, entries) != 1) ++stride;
  Tensor slots({sequences});
  for (int64_t at = 0; at < sequences; ++at)
    slots.values[at] =
        static_cast<int64_t>(scramble(at) % 100) < skipped_pct ? -1 : static_cast<double>((at + 1) * stride % entries);
  return slots;
}

// Magnitudes stay within what the type can hold.
Fill magnitude_fill(const Case& problem, const std::string& name, Fill fill = {}) {
  const bool narrow = problem.dtype == Element::fp16;
  const int64_t values = problem.axis("values");
  const bool is_value = name == "v" || name == "initial_state", is_gradient = name == "do" || name == "dfinal_state";
  if (values == kHugeV && is_value) fill.high *= narrow ? 50 : 1e20F;
  if (values == kTinyR && (name == "r" || name == "dfinal_state")) fill.high *= narrow ? 1e-3F : 1e-24F;
  if (values == kScaledUp && is_gradient) fill.high *= narrow ? 64 : 0x1p16F;
  if (values == kScaledDown && is_gradient) fill.high *= narrow ? 1e-3F : 1e-9F;
  if (values == kOutliers && (name == "k" || name == "v" || name == "do")) {
    fill.rare_share = 0.0005F;
    fill.rare_value = narrow ? 20 : name == "k" ? 2000 : 1e5F;
  }
  if (values == kZeroV && is_value) fill.high = 0;
  return fill;
}

// The same token gives the same inputs, but not the same gradient.
Fill with_padding(const Case& problem, const std::string& name, Fill fill) {
  const int64_t values = problem.axis("values"), tokens = problem.size("T");
  if ((values != kOneToken && values != kHalfPadded) || name == "do" || name.ends_with("_state")) return fill;
  const int64_t token = problem.size("H") * problem.size(name == "v" ? "V" : "K");
  fill.padding = {.length = tokens * token, .first = values == kOneToken ? 0 : tokens / 2 * token, .token = token};
  return fill;
}

Point shape(int64_t batch, int64_t tokens, int64_t heads, int64_t head_dim, Numbers extra = {},
            Element dtype = Element::bf16) {
  extra.insert({{"batch", batch}, {"tokens", tokens}, {"heads", heads}, {"head_dim", head_dim}});
  return {extra, dtype};
}

void vary(Random& random, Point& point, bool backward) {
  if (point.axes.at("batch") == 1) random.sometimes(point, 2, "sequences", random.pick({1, 3, 7}));
  if (point.axes.contains("sequences"))
    random.sometimes(point, 2, "tail", random.between(0, point.axes.at("tokens") / 2));
  random.sometimes(point, 3, "reverse");
  random.sometimes(point, 3, "fp32_w");
  random.sometimes(point, 4, "scale_pct", 37);
  random.sometimes(point, 4, "stateless");
  random.sometimes(point, 3, backward ? "saved_checkpoints" : "in_place");
  random.sometimes(point, 8, "no_workspace");
  // fp16 cannot hold a huge state.
  if (backward || point.axes.contains("stateless") ||
      (point.axes.contains("values") && point.axes.at("values") >= kHugeV))
    return;
  random.sometimes(point, 3, "state_type", random.between(0, 2));
  if (point.axes.contains("state_type")) random.sometimes(point, 2, "skipped_pct", 40);
}

Element sixteen_bits(Random& random) { return random.between(0, 1) == 0 ? Element::bf16 : Element::fp16; }

}  // namespace

Axis state_type_axis() {
  return {"state_type", "update a pool of states of this type in place", {}, {"bf16", "fp16", "fp32"}};
}

Names rwkv7_value_kinds() {
  return {"trained",       "slow_decay", "strong_decay", "mixed_decay", "minus_inf_decay",
          "repeated_keys", "fast_decay", "huge_v",       "tiny_r",      "scaled_up",
          "scaled_down",   "outliers",   "zero_v",       "one_token",   "half_padded"};
}

void generate_rwkv7_inputs(Case& problem) {
  const bool gated = is_gated(problem), backward = is_backward(problem);
  problem.sizes = {{"B", problem.axis("batch")},
                   {"T", problem.axis("tokens")},
                   {"H", problem.axis("heads")},
                   {"K", problem.axis("head_dim")},
                   {"V", problem.axis("value_dim", problem.axis("head_dim"))},
                   {"sequences", problem.axis("sequences", problem.axis("batch"))}};
  if (problem.axis("reverse") != 0) problem.parameters["reverse"] = 1;
  if (problem.has_axis("scale_pct")) problem.parameters["scale"] = static_cast<double>(problem.axis("scale_pct")) / 100;
  const int64_t period = problem.axis("values") == kRepeatedKeys ? problem.size("H") * problem.size("K") : 0;
  const auto unit_keys = [&](float low, float high) {
    return Fill{.kind = Fill::Kind::unit_lines, .low = low, .high = high, .period = period, .stream = 1};
  };
  const bool pooled = !backward && problem.has_axis("state_type");
  if (pooled && problem.axis("stateless") != 0) refuse("state_type makes a pool of states, so it cannot be stateless");
  if (problem.has_axis("tail") && (!problem.has_axis("sequences") || problem.axis("tail") > problem.size("T")))
    refuse("tail needs sequences, and must not exceed the tokens");
  problem.sizes["states"] = problem.size("sequences") + (pooled ? 2 : 0);
  if (problem.has_axis("decoding") && !problem.has_axis("sequences")) refuse("decoding needs sequences");
  const auto generate = [&](const std::string& name, const Fill& fill = {}) -> TensorSpec& {
    return problem.generate(name, with_padding(problem, name, magnitude_fill(problem, name, fill)));
  };
  generate("r");
  generate("w", decay_fill(problem.axis("values"))).type = problem.axis("fp32_w") != 0 ? Element::fp32 : problem.dtype;
  generate("k", {.high = 0.5F, .period = period});
  generate("v");
  generate(gated ? "kk" : "a", gated ? unit_keys(1, 1) : unit_keys(-1, -1));
  generate(gated ? "a" : "b", gated ? Fill{.kind = Fill::Kind::sigmoid, .period = period} : unit_keys(0, 1));
  if (backward) generate("do");
  if (problem.axis("stateless") == 0)
    generate("initial_state").type =
        pooled ? element_named(state_type_axis().text(problem.axis("state_type"))) : Element::fp32;
  if (problem.axis("stateless") == 0 && backward) generate("dfinal_state");
  if (problem.has_axis("sequences")) {
    problem.sizes["sequences+1"] = problem.size("sequences") + 1;
    problem.generate("cu_seqlens");
    problem.given["cu_seqlens"] = {Element::int64, uneven_bounds(problem.size("sequences"), problem.axis("decoding"),
                                                                 problem.size("T") - problem.axis("tail"))};
  }
  if (pooled) {
    problem.generate("slots");
    problem.given["slots"] = {Element::int32, scattered_slots(problem.size("sequences"), problem.size("states"),
                                                              problem.axis("skipped_pct"))};
  }
}

std::vector<Point> rwkv7_sweep(Random& random, bool backward) {
  std::vector<Point> points;
  for (const int64_t tokens : {0, 1, 2, 3, 4, 8, 9, 15, 16, 17, 31, 32, 33, 48, 49, 64, 65, 129}) {
    for (const int64_t head_dim : {64, 128})
      points.push_back(shape(random.between(1, 2), tokens, random.between(1, 3), head_dim, {}, sixteen_bits(random)));
  }
  for (int64_t values = kTrained; values <= kHalfPadded; ++values) {
    for (const int64_t head_dim : {64, 128})
      points.push_back(shape(1, random.between(90, 200), 2, head_dim, {{"values", values}}));
    // A run of one token cancels more than fp32 can hold to its own tolerance.
    const bool narrow = random.between(0, 1) == 0 || values >= kOneToken;
    points.push_back(shape(1, 70, 2, 64, {{"values", values}}, narrow ? Element::fp16 : Element::fp32));
    // Long enough to be split in time.
    points.push_back(
        shape(1, random.between(1000, 1500), 1, random.pick({64, 64, 96}), {{"values", values}}, sixteen_bits(random)));
  }
  for (const int64_t keys : {1, 3, 8, 40, 60, 64, 65, 100, 128, 129, 256}) {
    for (const int64_t tokens : {int64_t{1}, random.between(2, 8), random.between(9, 70)}) {
      points.push_back(shape(random.between(1, 3), tokens, 3, keys,
                             {{"value_dim", random.pick({1, 7, 24, 32, 64, 68, 129, 256})}}, random.dtype()));
      random.sometimes(points.back(), 4, "offset", random.between(1, 7));
    }
  }
  for (const int64_t keys : {8, 24, 32, 56, 72, 96, 120}) {
    for (const int64_t tokens : {random.between(17, 90), random.between(900, 1200)})
      points.push_back(shape(random.between(1, 2), tokens, 2, keys, {{"value_dim", 8 * random.between(1, 16)}},
                             sixteen_bits(random)));
  }
  points.push_back(shape(1, 40, 2, 64, {{"offset", 1}}));
  // Two blocks share a wide head.
  for (int64_t values = kTrained; values <= kHalfPadded; ++values) {
    const int64_t wide = 8 * random.between(21, 32), other = random.pick({104, 128, 136, 200, 256});
    points.push_back(shape(1, random.between(70, 130), 2, values % 3 == 0 ? other : wide,
                           {{"values", values}, {"value_dim", values % 3 == 0 ? wide : other}},
                           values % 4 == 1 ? Element::fp16 : Element::bf16));
  }
  for (const int64_t tokens : {0, 16, 32, 33}) points.push_back(shape(2, tokens, 2, 256));
  for (const int64_t values : {kTrained, kHalfPadded, kMixedDecay})
    points.push_back(shape(1, random.between(900, 1200), 1, random.pick({136, 192, 256}), {{"values", values}}));
  for (const int64_t head_dim : {64, 128}) points.push_back(shape(3, 9, 50, head_dim, {}, Element::fp16));
  // With more heads than multiprocessors, the chunked kernels divide their work differently.
  for (const int64_t values : {kTrained, kMinusInfDecay}) points.push_back(shape(2, 150, 70, 64, {{"values", values}}));
  points.push_back(shape(2, 100, 70, 64, {}, Element::fp16));
  // Long enough for segments in series.
  const auto length = [&] { return (backward ? 800 : 1500) + random.between(0, 100); };
  points.push_back(shape(2, length(), 70, 16, {{"value_dim", 24}}));
  points.push_back(shape(3, length(), 46, 8, {{"values", kMixedDecay}}, sixteen_bits(random)));
  points.push_back(shape(2, length(), 67, 8, {{"value_dim", 72}}, sixteen_bits(random)));
  for (Point& point : points) vary(random, point, backward);

  // Slow and quick chunks mixed, over several rounds of the slots, let one team of a relay overtake the other.
  if (backward) points.push_back(shape(2, 500, 66, 8, {{"values", kMixedDecay}}));
  // A server's batches, with and without a prompt that is long enough to be cut.
  for (const int64_t tokens : {200, 1900})
    points.push_back(shape(1, tokens, 4, 64, {{"sequences", 100}, {"decoding", 97}, {"tail", 3}}));
  points.push_back(shape(1, 1700, 3, 32, {{"sequences", 120}, {"values", kHalfPadded}}));
  points.push_back(shape(2100, 1, 32, 8));
  points.push_back(shape(2100, 5, 32, 8));
  points.push_back(shape(1, backward ? 4096 : 16384, 1, 64, {{"values", kSlowDecay}}));
  if (backward) return points;
  points.push_back(shape(1, 1000, 2, 64, {{"pieces", 7}}));
  points.push_back(shape(1, 40, 2, 64, {{"pieces", 40}}, Element::fp32));
  for (int64_t type = 0; type < 3; ++type) {
    const Numbers pool{{"state_type", type}, {"skipped_pct", 30}};
    for (const int64_t tokens : {1, 4}) points.push_back(shape(9, tokens, 3, 64, pool, sixteen_bits(random)));
    for (const int64_t tokens : {30, 2000})
      points.push_back(
          shape(1, tokens, 2, 64, {{"state_type", type}, {"skipped_pct", 30}, {"sequences", 6}, {"tail", 5}}));
  }
  return points;
}

Point rwkv7_realistic(Random& random, bool backward) {
  const int64_t heads = random.on_log_scale(8, 64), width = random.pick({64, 64, 64, 96, 128});
  const Element dtype = sixteen_bits(random);
  if (!backward && random.between(0, 3) == 0)
    return shape(random.count_for_traffic(8 * heads * width * width), 1, heads, width, {}, dtype);
  const int64_t batch = random.on_log_scale(1, 16);
  return shape(batch, random.count_for_traffic((backward ? 26 : 14) * batch * heads * width), heads, width, {}, dtype);
}

std::vector<Point> rwkv7_standard_cases(bool gated, bool backward) {
  if (!gated) return {shape(8, backward ? 512 : 1024, 64, 64)};
  const int64_t tokens = backward ? 512 : 2048;
  std::vector<Point> points{shape(8, 4096, 64, 64),
                            shape(1, 16384, 64, 64),
                            shape(8, tokens, 32, 64),
                            shape(8, tokens, 32, 128),
                            shape(1, 2 * tokens, 64, 64, {{"sequences", 24}}),
                            shape(8, 4096, 32, 128),
                            shape(8, 4096, 64, 64, {}, Element::fp16),
                            shape(5, 4096, 40, 64),
                            shape(1, 4096, 12, 64),
                            shape(1, 16384, 8, 64),
                            shape(4, 1024, 16, 96),
                            shape(4, 1024, 16, 256),
                            shape(1, 4096, 8, 192)};
  for (const int64_t values : {kFastDecay, kMixedDecay, kHalfPadded})
    points.push_back(shape(8, 2048, 32, 64, {{"values", values}}));
  points.push_back(shape(8, 2048, 32, 128, {{"values", kFastDecay}}));
  if (backward) {
    points.insert(
        points.end(),
        {shape(8, 4096, 64, 64, {{"saved_checkpoints", 1}}), shape(8, 4096, 32, 128, {{"saved_checkpoints", 1}}),
         shape(4, 1024, 32, 64, {}, Element::fp32), shape(1, 16384, 32, 64, {{"sequences", 1000}})});
    return points;
  }
  points.insert(points.end(), {shape(1, 65536, 32, 64), shape(64, 4, 32, 64),
                               shape(1, 2368, 32, 64, {{"sequences", 321}, {"decoding", 320}})});
  for (const int64_t batch : {1, 32, 256}) points.push_back(shape(batch, 1, 64, 64));
  for (const int64_t batch : {32, 256})
    points.push_back(
        shape(batch, 1, 64, 64, {{"state_type", state_type_axis().parse("fp16", "rwkv7")}}, Element::fp16));
  return points;
}

}  // namespace warpgauge::operators
