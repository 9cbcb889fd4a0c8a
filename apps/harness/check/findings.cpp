#include "harness/check/findings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace warpgauge::harness {
namespace {

// Truncating in place of rounding gives a third of the tolerance.
constexpr double kLeastBiasShare = 0.125;
constexpr double kLeastBiasDeviations = 4;

}  // namespace

void Failures::include(const Failures& other) {
  if (other.count == 0) return;
  if (count == 0) {
    *this = other;
    return;
  }
  count += other.count;
  for (size_t axis = 0; axis < first.size(); ++axis) {
    first[axis] = std::min(first[axis], other.first[axis]);
    last[axis] = std::max(last[axis], other.last[axis]);
  }
  if (other.worst.severity > worst.severity ||
      (other.worst.severity == worst.severity && other.worst.index < worst.index))
    worst = other.worst;
}

std::string Failures::message(const TensorSpec& spec, const Shape& leading) const {
  if (count == 0) return "";
  std::vector<std::string> ranges;
  ranges.reserve(first.size());
  for (size_t axis = 0; axis < first.size(); ++axis) {
    ranges.push_back(fmt::format("{} {}..{}", leading.size() > 1 ? fmt::format("axis {}", axis) : spec.axes[axis],
                                 first[axis], last[axis]));
  }
  const int digits = is_floating(spec.type) ? 7 : 12;
  return fmt::format("{}[{}]: got {:.{}g}, want {:.{}g}{}; {} of {} elements are off, within {}", spec.name,
                     fmt::join(worst.index, ", "), worst.got, digits, worst.want, digits,
                     worst.explanation.empty() ? "" : " (" + worst.explanation + ")", count, count_of(spec.shape),
                     fmt::join(ranges, ", "));
}

void Sums::include(const Sums& other) {
  error_squares += other.error_squares;
  want_squares += other.want_squares;
  finite_count += other.finite_count;
}

bool Bias::is_significant(double tolerance) const {
  return std::abs(relative()) > kLeastBiasShare * tolerance &&
         std::abs(errors) > kLeastBiasDeviations * std::sqrt(error_squares);
}

void Findings::include(const Findings& other) {
  tolerance = std::max(tolerance, other.tolerance);
  relative_error = std::max(relative_error, other.relative_error);
  tolerance_share = std::max(tolerance_share, other.tolerance_share);
  whole.include(other.whole);
  pending.insert(pending.end(), other.pending.begin(), other.pending.end());
  bias = {bias.errors + other.bias.errors, bias.error_squares + other.bias.error_squares,
          bias.magnitudes + other.bias.magnitudes};
  failures.include(other.failures);
}

}  // namespace warpgauge::harness
