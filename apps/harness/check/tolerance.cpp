#include "harness/check/tolerance.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace warpgauge::harness {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kElementFactor = 4;

double ratio(double difference, double allowed) {
  if (difference == 0) return 0;
  return allowed > 0 ? difference / allowed : kInfinity;
}

// Collects failing positions into the worst one and a range on each axis.
class Failures {
 public:
  Failures(const TensorSpec& spec, const Tensor& tensor, const Judging& judging)
      : shape_(tensor.shape), names_(spec.axes), origin_(judging.origin) {
    if (judging.leading.size() > 1) {
      shape_ = judging.leading;
      shape_.push_back(tensor.shape.back());
      names_.clear();
      for (size_t axis = 0; axis < shape_.size(); ++axis) names_.push_back(fmt::format("axis {}", axis));
    }
    origin_.resize(shape_.size());
  }

  void add(int64_t position, std::pair<double, double> severity) {
    const Shape index = index_of(position);
    if (count_++ == 0) first_ = last_ = index;
    for (size_t axis = 0; axis < index.size(); ++axis) {
      first_[axis] = std::min(first_[axis], index[axis]);
      last_[axis] = std::max(last_[axis], index[axis]);
    }
    if (count_ == 1 || severity > severity_) {
      severity_ = severity;
      worst_ = position;
    }
  }

  std::string message(const TensorSpec& spec, const Tensor& got, const Tensor& want) const {
    if (count_ == 0) return "";
    std::vector<std::string> ranges;
    for (size_t axis = 0; axis < shape_.size(); ++axis)
      ranges.push_back(fmt::format("{} {}..{}", names_[axis], first_[axis], last_[axis]));
    const int digits = is_floating(spec.type) ? 7 : 12;
    return fmt::format("{}[{}]: got {:.{}g}, want {:.{}g}; {} of {} elements are off, within {}", spec.name,
                       fmt::join(index_of(worst_), ", "), got.values[worst_], digits,
                       round_to(spec.type, want.values[worst_]), digits, count_, got.count(), fmt::join(ranges, ", "));
  }

 private:
  Shape index_of(int64_t position) const {
    Shape index(shape_.size());
    for (size_t axis = shape_.size(); axis-- > 0; position /= shape_[axis])
      index[axis] = origin_[axis] + position % shape_[axis];
    return index;
  }

  Shape shape_;
  std::vector<std::string> names_;
  Shape origin_, first_, last_;
  int64_t count_ = 0;
  int64_t worst_ = 0;
  std::pair<double, double> severity_;
};

double finite_rms(const Tensor& tensor) {
  double squares = 0;
  double count = 0;
  for (const double value : tensor.values) {
    if (!std::isfinite(value)) continue;
    squares += value * value;
    ++count;
  }
  return count > 0 ? std::sqrt(squares / count) : 0;
}

// What remains of |got - want| after the type's smallest step and the slack. Infinite for an exact mismatch.
double excess(Element type, double got, double want, double slack) {
  if (got == want || (std::isnan(got) && std::isnan(want))) return 0;
  if (!is_floating(type) || !std::isfinite(got) || !std::isfinite(want)) return kInfinity;
  const double step = type == Element::fp16 ? 0x1p-24 : 0x1p-126;
  return std::max(0.0, std::abs(got - want) - step - slack);
}

double finite_or_zero(const std::vector<double>& values, int64_t at) {
  return !values.empty() && std::isfinite(values[at]) ? values[at] : 0;
}

}  // namespace

void Verdict::include(const Verdict& other) {
  relative_error = std::max(relative_error, other.relative_error);
  tolerance_share = std::max(tolerance_share, other.tolerance_share);
  if (!other.mismatch.empty()) mismatch += (mismatch.empty() ? "" : " | ") + other.mismatch;
}

double default_tolerance(Element type) {
  if (type == Element::bf16) return 8e-3;
  return type == Element::fp16 ? 1e-3 : 1e-5;
}

Verdict compare(const TensorSpec& spec, const Tensor& got, const Tensor& want, const Expectation& rule,
                const Judging& judging) {
  Verdict verdict;
  if (got.count() == 0) return verdict;
  const Tensor target = rounded_to(spec.type, want);
  const int64_t rows = judging.involves_fixture ? std::min(rule.stored_rows, got.shape[0]) : got.shape[0];
  const int64_t compared = got.count() / got.shape[0] * rows;
  const int64_t group = rule.norm_per_row ? got.shape.back() : compared;
  const double rms = rule.scale_is_rms ? finite_rms(target) : 0;
  const auto difference = [&](int64_t at) {
    return excess(spec.type, got.values[at], target.values[at], finite_or_zero(rule.slack, at));
  };

  Failures failures(spec, got, judging);
  for (int64_t start = 0; start < compared; start += group) {
    double error_squares = 0;
    double want_squares = 0;
    for (int64_t at = start; at < start + group; ++at) {
      const double d = difference(at);
      if (std::isfinite(d)) error_squares += d * d;
      want_squares += std::pow(finite_or_zero(target.values, at), 2);
    }
    const double relative = ratio(std::sqrt(error_squares), std::sqrt(want_squares));
    verdict.include({relative, ratio(relative, judging.tolerance)});
    for (int64_t at = start; at < start + group; ++at) {
      const double d = difference(at);
      const double magnitude = std::abs(finite_or_zero(target.values, at));
      const double share =
          ratio(d, kElementFactor * judging.tolerance * (magnitude + rms + finite_or_zero(rule.scale, at)));
      verdict.tolerance_share = std::max(verdict.tolerance_share, share);
      // A norm can only fail through elements that are themselves off by more than the tolerance.
      const bool breaks_norm = relative > judging.tolerance && d > judging.tolerance * magnitude;
      if (share > 1 || breaks_norm) failures.add(at, {std::max(share, 1.0), d});
    }
  }
  verdict.mismatch = failures.message(spec, got, want);
  return verdict;
}

}  // namespace warpgauge::harness
