#include "harness/check/tolerance.h"

#include <algorithm>

namespace warpgauge::harness {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kElementFactor = 4;
// A band of a slice ends at this many times the RMS of the band below it.
constexpr double kLoudnessStep = 32;
// A line with louder ones this near on both sides is quiet because its terms cancel, and has their rounding errors.
constexpr int64_t kDipLines = 2;
// Of a slice's upper decile: fp32's rounding of that much may reach any of its bands.
constexpr double kRoundingShare = 0x1p-20;

double ratio(double difference, double allowed) {
  if (difference == 0) return 0;
  return allowed > 0 ? difference / allowed : kInfinity;
}

double finite_or_zero(double value) { return std::isfinite(value) ? value : 0; }
double finite_or_zero(const std::vector<double>& values, int64_t at) {
  return values.empty() ? 0 : finite_or_zero(values[at]);
}

Shape index_of(int64_t position, const Shape& shape) {
  Shape index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) index[axis] = position % shape[axis];
  return index;
}

// Which slice each line, a run along the last axis, belongs to.
class Slicing {
 public:
  Slicing(const Shape& shape, const std::vector<int>& axes) {
    for (const int axis : axes) {
      steps_.emplace_back(count_of({shape.begin() + axis + 1, shape.end() - 1}), shape[axis]);
      count_ *= shape[axis];
    }
  }

  int64_t count() const { return count_; }
  int64_t of_line(int64_t line) const {
    int64_t slice = 0;
    for (const auto& [lines, extent] : steps_) slice = slice * extent + line / lines % extent;
    return slice;
  }

 private:
  std::vector<std::pair<int64_t, int64_t>> steps_;
  int64_t count_ = 1;
};

// What a slice's elements are held to.
struct Limits {
  double floor = 0;  // Added to each element's allowance.
  bool breaks_norm = false;
};

struct Line {
  int64_t index = 0;
  Sums sums;
  bool unequal = false;
};

Sums sums_of(const std::vector<Line>& lines) {
  Sums total;
  for (const Line& line : lines) total.include(line.sums);
  return total;
}

std::vector<int64_t> unequal_among(const std::vector<Line>& lines) {
  std::vector<int64_t> indices;
  for (const Line& line : lines) {
    if (line.unequal) indices.push_back(line.index);
  }
  return indices;
}

// Of the lines that are not zero, in rising order.
std::vector<double> levels_of(const std::vector<Line>& slice) {
  std::vector<double> levels;
  for (const Line& line : slice) {
    if (line.sums.want_rms() > 0) levels.push_back(line.sums.want_rms());
  }
  std::ranges::sort(levels);
  return levels;
}

// The lowest band reaches one step above `base`.
std::map<int, std::vector<Line>> bands_of(const std::vector<Line>& slice, double base) {
  std::map<int, std::vector<Line>> bands;
  const auto loudest = [&](int64_t first, int64_t end) {
    double rms = 0;
    for (int64_t at = std::max<int64_t>(first, 0); at < std::min(end, std::ssize(slice)); ++at)
      rms = std::max(rms, slice[at].sums.want_rms());
    return rms;
  };
  for (int64_t at = 0; at < std::ssize(slice); ++at) {
    const double around = std::min(loudest(at - kDipLines, at + 1), loudest(at, at + kDipLines + 1));
    bands[static_cast<int>(std::log(std::max(around / base, 1.0)) / std::log(kLoudnessStep))].push_back(slice[at]);
  }
  return bands;
}

class Comparer {
 public:
  Comparer(const TensorSpec& spec, const Tensor& got, const Tensor& want, const Expectation& rule,
           const Judging& judging)
      : spec_(spec),
        got_(got),
        target_(rounded_to(spec.type, want)),
        rule_(rule),
        judging_(judging),
        slicing_(got.shape, rule.slice_axes),
        length_(got.shape.back()),
        lines_(got.count() / length_),
        step_(info_of(spec.type).smallest_step),
        findings_{.tolerance = judging.tolerance} {
    if (judging.involves_fixture && rule.stored_rows < got.shape[0]) lines_ = lines_ / got.shape[0] * rule.stored_rows;
  }

  Findings run() {
    std::vector<Line> lines;
    lines.reserve(lines_);
    for (int64_t line = 0; line < lines_; ++line) lines.push_back(add_line(line));
    if (rule_.slice_axes.empty()) {
      judge_without_slices(sums_of(lines), unequal_among(lines));
      return findings_;
    }
    std::vector<std::vector<Line>> slices(slicing_.count());
    for (const Line& line : lines) slices[slicing_.of_line(line.index)].push_back(line);
    for (std::vector<Line>& slice : slices) {
      const std::vector<double> levels = rule_.splits_by_loudness ? levels_of(slice) : std::vector<double>{};
      if (levels.empty()) {
        judge_slice(slice, 0);
        continue;
      }
      for (const auto& [loudness, band] : bands_of(slice, levels[levels.size() / 4]))
        judge_slice(band, kRoundingShare * levels[(levels.size() - 1) * 9 / 10]);
    }
    return findings_;
  }

 private:
  // What remains of |got - want| after the type's smallest step and the slack. Infinite for an exact mismatch.
  double difference(int64_t at) const {
    const double got = got_.values[at], want = target_.values[at];
    if (got == want || (std::isnan(got) && std::isnan(want))) return 0;
    if (!is_floating(spec_.type) || !std::isfinite(got - want)) return kInfinity;
    return std::max(0.0, std::abs(got - want) - step_ - finite_or_zero(rule_.slack, at));
  }

  double magnitude(int64_t at) const { return std::abs(finite_or_zero(target_.values[at])); }

  Line add_line(int64_t line) {
    Sums sums;
    Bias bias = findings_.bias;
    bool unequal = false;
    for (int64_t at = line * length_; at < (line + 1) * length_; ++at) {
      const double want = target_.values[at];
      if (std::isfinite(want)) {
        sums.want_squares += want * want;
        sums.finite_count += 1;
        bias.magnitudes += std::abs(want);
      }
      if (got_.values[at] == want) continue;
      const double d = difference(at);
      unequal = unequal || d > 0;
      if (d == 0 || d == kInfinity) continue;
      sums.error_squares += d * d;
      if (want != 0) bias.errors += std::copysign(d, (got_.values[at] - want) * want);
    }
    bias.error_squares += sums.error_squares;
    findings_.bias = bias;
    return {line, sums, unequal};
  }

  void judge_without_slices(const Sums& own, const std::vector<int64_t>& lines) {
    findings_.whole = own;
    const double tolerance = judging_.tolerance;
    if (rule_.scale_is_rms && !judging_.whole) return keep_pending(own, lines);
    const Sums whole = judging_.whole.value_or(Sums{});
    const Limits limits{rule_.scale_is_rms ? tolerance * whole.want_rms() : 0,
                        whole.error_squares > tolerance * tolerance * whole.want_squares};
    findings_.tolerance_share = worst_share(lines, limits);
    if (findings_.tolerance_share > 1 || limits.breaks_norm) record_failures(lines, limits);
  }

  // The element that needs the largest RMS decides the verdict. The other is the likeliest to set the share.
  void keep_pending(const Sums& own, const std::vector<int64_t>& lines) {
    Findings::Pending neediest, tightest;
    const auto need = [&](const Findings::Pending& one) {
      return one.difference / (kElementFactor * judging_.tolerance) - one.magnitude;
    };
    const auto share = [rms = own.want_rms()](const Findings::Pending& one) {
      return ratio(one.difference, one.magnitude + rms);
    };
    for (const int64_t line : lines) {
      for (int64_t at = line * length_; at < (line + 1) * length_; ++at) {
        const Findings::Pending element{difference(at), magnitude(at) + finite_or_zero(rule_.scale, at)};
        if (element.difference == 0) continue;
        if (need(element) > need(neediest)) neediest = element;
        if (share(element) > share(tightest)) tightest = element;
      }
    }
    findings_.pending = {neediest, tightest};
  }

  void judge_slice(const std::vector<Line>& slice, double least_allowed) {
    const std::vector<int64_t> lines = unequal_among(slice);
    if (lines.empty()) return;
    const Sums sums = sums_of(slice);
    const double error_rms = std::sqrt(sums.error_squares / std::max(sums.finite_count, 1.0));
    const double allowed_rms = std::max(judging_.tolerance * sums.want_rms(), least_allowed);
    const Limits limits{rule_.scale_is_rms ? allowed_rms : 0, error_rms > allowed_rms};
    const double share = std::max(ratio(error_rms, allowed_rms), worst_share(lines, limits));
    findings_.relative_error = std::max(findings_.relative_error, ratio(error_rms, sums.want_rms()));
    findings_.tolerance_share = std::max(findings_.tolerance_share, share);
    if (share > 1) record_failures(lines, limits);
  }

  double share_of(int64_t at, double d, const Limits& limits) const {
    return ratio(
        d, kElementFactor * (judging_.tolerance * (magnitude(at) + finite_or_zero(rule_.scale, at)) + limits.floor));
  }

  double worst_share(const std::vector<int64_t>& lines, const Limits& limits) const {
    double worst = 0;
    for (const int64_t line : lines) {
      for (int64_t at = line * length_; at < (line + 1) * length_; ++at) {
        if (got_.values[at] != target_.values[at]) worst = std::max(worst, share_of(at, difference(at), limits));
      }
    }
    return worst;
  }

  void record_failures(const std::vector<int64_t>& lines, const Limits& limits) {
    for (const int64_t line : lines) {
      Failures found;
      int64_t first = 0, last = 0, worst = 0;
      for (int64_t at = line * length_; at < (line + 1) * length_; ++at) {
        const double d = difference(at);
        const double share = share_of(at, d, limits);
        // A norm can only fail through elements that are themselves off by more than the tolerance.
        if (share <= 1 && !(limits.breaks_norm && d > judging_.tolerance * magnitude(at))) continue;
        if (found.count++ == 0) first = at;
        last = at;
        if (const std::pair severity(std::max(share, 1.0), d); severity > found.worst.severity) {
          found.worst.severity = severity;
          worst = at;
        }
      }
      if (found.count == 0) continue;
      found.first = place_of(first);
      found.last = place_of(last);
      found.worst = {found.worst.severity, place_of(worst), got_.values[worst], target_.values[worst],
                     rule_.explain ? rule_.explain(worst) : ""};
      findings_.failures.include(found);
    }
  }

  // In the whole tensor.
  Shape place_of(int64_t position) const {
    Shape index = index_of(position, got_.shape);
    for (size_t axis = 0; axis < judging_.origin.size(); ++axis) index[axis] += judging_.origin[axis];
    if (judging_.leading.size() <= 1) return index;
    Shape unflattened = index_of(index.front(), judging_.leading);
    unflattened.push_back(index.back());
    return unflattened;
  }

  const TensorSpec& spec_;
  const Tensor& got_;
  const Tensor target_;
  const Expectation& rule_;
  const Judging& judging_;
  const Slicing slicing_;
  const int64_t length_;
  int64_t lines_;
  const double step_;
  Findings findings_;
};

}  // namespace

Findings compare(const TensorSpec& spec, const Tensor& got, const Tensor& want, const Expectation& rule,
                 const Judging& judging) {
  return got.count() == 0 ? Findings{} : Comparer(spec, got, want, rule, judging).run();
}

bool settle(Findings& findings) {
  const double relative = ratio(std::sqrt(findings.whole.error_squares), std::sqrt(findings.whole.want_squares));
  double share = ratio(relative, findings.tolerance);
  for (const auto& [difference, magnitude] : findings.pending)
    share = std::max(share,
                     ratio(difference, kElementFactor * findings.tolerance * (magnitude + findings.whole.want_rms())));
  findings.relative_error = std::max(findings.relative_error, relative);
  findings.tolerance_share = std::max(findings.tolerance_share, share);
  return share <= 1;
}

Verdict verdict_of(const Findings& settled, const TensorSpec& spec, const Shape& leading) {
  return {.relative_error = settled.relative_error,
          .tolerance_share = settled.tolerance_share,
          .bias = settled.bias.relative(),
          .biased = settled.bias.is_significant(settled.tolerance),
          .mismatch = settled.failures.message(spec, leading)};
}

Verdict compare_whole(const TensorSpec& spec, const Tensor& got, const Tensor& want, const Expectation& rule,
                      Judging judging) {
  Findings findings = compare(spec, got, want, rule, judging);
  if (!settle(findings)) {
    judging.whole = findings.whole;
    findings = compare(spec, got, want, rule, judging);
    settle(findings);
  }
  return verdict_of(findings, spec, judging.leading);
}

}  // namespace warpgauge::harness
