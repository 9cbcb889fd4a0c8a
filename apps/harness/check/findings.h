// What comparing one output has shown so far. The findings of a case's parts add up in any order.
#pragma once

#include "harness/model/case.h"

namespace warpgauge::harness {

// Failing elements, as the worst one and a range on each axis.
struct Failures {
  struct Worst {
    std::pair<double, double> severity;
    Shape index;
    double got = 0;
    double want = 0;
    std::string explanation;
  };
  int64_t count = 0;
  Shape first, last;
  Worst worst;

  void include(const Failures& other);
  // `leading` is Case::leading, so that positions are in the file's own axes.
  std::string message(const TensorSpec& spec, const Shape& leading) const;
};

struct Sums {
  double error_squares = 0;
  double want_squares = 0;
  double finite_count = 0;

  void include(const Sums& other);
  double want_rms() const { return finite_count > 0 ? std::sqrt(want_squares / finite_count) : 0; }
};

// Errors with the sign that points away from zero.
struct Bias {
  double errors = 0;
  double error_squares = 0;
  double magnitudes = 0;

  double relative() const { return magnitudes > 0 ? errors / magnitudes : 0; }
  // Both too large for rounding to nearest and too consistent for chance.
  bool is_significant(double tolerance) const;
};

struct Findings {
  // An element whose allowance has the RMS of the whole tensor in it, which no part knows.
  struct Pending {
    double difference = 0;
    double magnitude = 0;
  };

  double tolerance = 0;
  double relative_error = 0;
  double tolerance_share = 0;
  Sums whole;  // Of an output without slices.
  std::vector<Pending> pending;
  Bias bias;
  Failures failures;

  void include(const Findings& other);
};

}  // namespace warpgauge::harness
