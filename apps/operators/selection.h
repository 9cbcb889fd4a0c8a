// Which of a row's columns to expect, when a kernel may choose among ties or order its selection as it likes.
#pragma once

#include "operators/support.h"
#include "reference/topk.h"

namespace warpgauge::operators {

using reference::Index;
using reference::Indices;
using reference::outranks;

// `best` is the reference's selection from `x`. Keeps each observed column that is allowed, and puts columns that are
// missing in place of the others, so that a comparison shows only what is really wrong.
Indices admitted_selection(const Matrix& x, const Indices& best, const Indices& observed, const Allowances& allow);
// The first `count` columns that are not zero in each row, then -1.
Indices marked_columns(const Matrix& marks, Index count);
// Names a column that is expected but not observed.
std::string explain_miss(const Matrix& x, const Indices& expected, const Indices& observed, Index row);

}  // namespace warpgauge::operators
