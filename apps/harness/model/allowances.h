// Ways in which a right kernel may differ from the reference.
#pragma once

#include <string>

namespace warpgauge::harness {

struct Allowances {
  bool nondeterminism = false;
  bool ties = false;
  bool order = false;
  bool tf32 = false;

  // Adds names that are separated by commas or spaces, and refuses unknown ones.
  void add(const std::string& names);
  std::string names() const;
  Allowances operator|(const Allowances& other) const {
    return {nondeterminism || other.nondeterminism, ties || other.ties, order || other.order, tf32 || other.tf32};
  }
  bool operator==(const Allowances&) const = default;
};

}  // namespace warpgauge::harness
