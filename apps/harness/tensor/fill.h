// Random inputs as a pure function of seed and position, so that the GPU can make large ones itself.
#pragma once

#include "harness/tensor/view.h"

namespace warpgauge::harness {

// A line is a run along the last axis.
struct Fill {
  enum class Kind {
    normal,         // Mean `low`, standard deviation `high`.
    uniform,        // Between `low` and `high`.
    sigmoid,        // From `low` to `high` along the sigmoid of a normal value.
    levels,         // Whole numbers between `low` and `high`, so many are equal.
    rising,         // Lines that rise from `low` to `high`.
    zipf,           // Normal with deviation `high`, about a mean that falls from `low` as a word's log frequency does.
    probabilities,  // Positive lines that sum to 1.
    unit_lines,     // Lines of length 1, each element then scaled by a uniform value between `low` and `high`.
    distinct,       // Lines of different whole numbers below `high`; ascending if `low` is 0.
    mask,           // Lines with `high` ones. Masks that share a stream are nested.
  };
  Kind kind = Kind::normal;
  float low = 0;
  float high = 1;
  float rare_share = 0;  // This share of elements becomes `rare_value`.
  float rare_value = 0;
  int64_t period = 0;  // If set, normal values nearly repeat after this many elements.
  // If set, in each run of `length` elements those from `first` on are exactly the tensor's first `token`, over and
  // over.
  struct Padding {
    int64_t length = 0, first = 0, token = 0;
  } padding;
  uint64_t stream = 0;  // Tensors with the same stream draw the same random numbers.
};

WARPGAUGE_ANYWHERE float unit_interval(uint64_t bits) {
  return (static_cast<float>(bits & 0x7fffffU) + 0.5F) * 0x1p-23F;
}

WARPGAUGE_ANYWHERE float standard_normal(uint64_t bits) {
  return sqrtf(-2 * logf(unit_interval(bits))) * cosf(6.2831853F * unit_interval(bits >> 32));
}

WARPGAUGE_ANYWHERE int64_t source_of(const Fill& fill, int64_t position) {
  const Fill::Padding& padding = fill.padding;
  return padding.length > 0 && position % padding.length >= padding.first ? position % padding.token : position;
}

WARPGAUGE_ANYWHERE float normal_at(const Fill& fill, uint64_t key, int64_t position) {
  const float fresh = standard_normal(scramble(key + position));
  if (fill.period == 0) return fresh;
  return standard_normal(scramble(~key + position % fill.period)) + 0.02F * fresh;
}

WARPGAUGE_ANYWHERE uint64_t key_of(const Fill& fill, uint64_t seed) { return scramble(scramble(seed) ^ fill.stream); }

WARPGAUGE_ANYWHERE bool needs_line_total(const Fill& fill) {
  return fill.kind == Fill::Kind::probabilities || fill.kind == Fill::Kind::unit_lines;
}

// One element's share of the total by which its line is normalised.
WARPGAUGE_ANYWHERE float share_of_total(const Fill& fill, uint64_t key, int64_t position) {
  const float value = normal_at(fill, key, source_of(fill, position));
  return fill.kind == Fill::Kind::probabilities ? expf(value) : value * value;
}

WARPGAUGE_ANYWHERE float fill_value(const Fill& fill, uint64_t key, int64_t position, int64_t line_length,
                                    float line_total = 0) {
  position = source_of(fill, position);
  const uint64_t bits = scramble(scramble(key) + position);
  if (fill.rare_share > 0 && unit_interval(bits >> 32) < fill.rare_share) return fill.rare_value;
  const float span = fill.high - fill.low;
  const float uniform = fill.low + span * unit_interval(bits);
  switch (fill.kind) {
    case Fill::Kind::normal:
      return fill.low + fill.high * normal_at(fill, key, position);
    case Fill::Kind::uniform:
      return uniform;
    case Fill::Kind::sigmoid:
      return fill.low + span / (1 + expf(-1.5F * normal_at(fill, key, position)));
    case Fill::Kind::levels:
      return rintf(uniform);
    case Fill::Kind::rising:
      return fill.low + span * (static_cast<float>(position % line_length) + unit_interval(bits)) /
                            static_cast<float>(line_length);
    case Fill::Kind::zipf:
      return fill.low - 1.5F * logf(static_cast<float>(position % line_length + 1)) +
             fill.high * normal_at(fill, key, position);
    case Fill::Kind::probabilities:
      return share_of_total(fill, key, position) / line_total;
    case Fill::Kind::unit_lines:
      return uniform * normal_at(fill, key, position) / sqrtf(line_total + 1e-30F);
    default:
      break;
  }
  const int64_t column = position % line_length;
  const int64_t line_start = position - column;
  const auto limit = static_cast<int64_t>(fill.high);
  const auto turn = static_cast<int64_t>(scramble(key + line_start) >> 33);
  if (fill.kind == Fill::Kind::mask) return (column + turn) % line_length < limit ? 1.0F : 0.0F;
  // Partial sums of exponential gaps are spread as sorted uniform values are. Adding the column keeps them distinct.
  const int64_t gap_count = line_length < 256 ? line_length : 256;
  double before = 0;
  double total = 0;
  for (int64_t gap = 0; gap <= gap_count; ++gap) {
    total -= logf(unit_interval(scramble(~key + 2 * line_start + gap)));
    if (gap == column * gap_count / line_length) before = total;
  }
  const auto slack = static_cast<int64_t>(before / total * static_cast<double>(limit - line_length + 1));
  const int64_t pick = column + (slack < limit - line_length ? slack : limit - line_length);
  return static_cast<float>(fill.low == 0 ? pick : (pick + turn) % limit);
}

}  // namespace warpgauge::harness
