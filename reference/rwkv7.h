// One head of one sequence. Rows are tokens, in the order of the recurrence.
#pragma once

#include "reference/matrix.h"

namespace warpgauge::reference {

// The inputs, or their gradients.
struct Rwkv7Head {
  Matrix r, w, k, v, a, b;
  Matrix state;  // Before the first token.
};

struct Rwkv7Result {
  Matrix o;
  Matrix state;  // After the last token.
};

Rwkv7Result rwkv7(const Rwkv7Head& in, double scale);
Rwkv7Head rwkv7_backward(const Rwkv7Head& in, double scale, const Rwkv7Result& d_out);

}  // namespace warpgauge::reference
