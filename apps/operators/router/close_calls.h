// Keys that are closer than fp32's rounding of them may be ranked either way, so a row can have several right choices.
#pragma once

#include "operators/support.h"
#include "reference/router.h"

namespace warpgauge::operators {

// One row.
struct Contest {
  Eigen::RowVectorXd x, bias, scores;
  bool biased = false;
  reference::Gate gate;
  Allowances allow;
};

// Why no rounding of the keys leads to these experts, or nothing if one does.
std::string objection_to(const Contest& contest, const std::vector<reference::Index>& ids);

}  // namespace warpgauge::operators
