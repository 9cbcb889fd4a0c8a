// Derives an operator's axes from the shapes of its tensors alone.
#pragma once

#include "harness/model/operator.h"

namespace warpgauge::harness {

// A size, which is one of those listed, or else on a ladder.
struct Symbol {
  std::string name;
  int64_t usual = 1;
  std::vector<int64_t> listed;
  int64_t least = 0, most = 0, step = 1;

  // The least allowed size from `size` on, or the largest.
  int64_t at_least(int64_t size) const;
};

struct Symbolic {
  // An axis of a tensor: a multiple of a symbol, or a constant if there is none.
  struct Term {
    int64_t factor = 1;
    std::string symbol;
  };
  struct Setting {
    Parameter parameter;
    double usual = 0;
  };
  std::map<std::string, Term> terms;
  std::vector<Symbol> symbols;
  std::vector<Setting> settings;
};

Axis axis_for(const Symbolic::Setting& setting);
// Sets `axes`, `parameters`, `describe` and `check` of an operator that has its tensors.
void describe_symbolically(Operator& op, const Symbolic& signature);

}  // namespace warpgauge::harness
