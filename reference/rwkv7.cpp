#include "reference/rwkv7.h"

#include <cmath>
#include <vector>

namespace warpgauge::reference {
namespace {

// Keeping every state of a long sequence would take gigabytes.
constexpr Index kSegment = 64;

Eigen::VectorXd decay(const Rwkv7Head& in, Index t) {
  return in.w.row(t).unaryExpr([](double w) { return std::exp(w); });
}

// S <- diag(exp(w)) S + b (a^T S) + k v^T
void advance(const Rwkv7Head& in, Index t, Matrix& state) {
  const Eigen::RowVectorXd sa = in.a.row(t) * state;
  for (Index c = 0; c < state.rows(); ++c)
    state.row(c) = std::exp(in.w(t, c)) * state.row(c) + in.b(t, c) * sa + in.k(t, c) * in.v.row(t);
}

}  // namespace

Rwkv7Result rwkv7(const Rwkv7Head& in, double scale) {
  Rwkv7Result out{Matrix(in.v.rows(), in.v.cols()), in.state};
  for (Index t = 0; t < in.v.rows(); ++t) {
    advance(in, t, out.state);
    out.o.row(t) = scale * (in.r.row(t) * out.state);
  }
  return out;
}

Rwkv7Head rwkv7_backward(const Rwkv7Head& in, double scale, const Rwkv7Result& d_out) {
  const Index tokens = in.v.rows();
  std::vector<Matrix> checkpoints;
  Matrix state = in.state;
  for (Index t = 0; t < tokens; ++t) {
    if (t % kSegment == 0) checkpoints.push_back(state);
    advance(in, t, state);
  }

  Rwkv7Head d = in;
  d.state = d_out.state;
  std::vector<Matrix> states(kSegment + 1);
  for (Index segment = std::ssize(checkpoints) - 1; segment >= 0; --segment) {
    const Index first = segment * kSegment;
    const Index count = std::min(kSegment, tokens - first);
    states[0] = checkpoints[segment];
    for (Index i = 0; i < count; ++i) advance(in, first + i, states[i + 1] = states[i]);
    for (Index t = first + count - 1; t >= first; --t) {
      const Matrix& before = states[t - first];
      const Eigen::RowVectorXd d_o = scale * d_out.o.row(t);
      d.state.noalias() += in.r.row(t).transpose() * d_o;
      const Eigen::RowVectorXd sa = in.a.row(t) * before;
      const Eigen::RowVectorXd d_sa = in.b.row(t) * d.state;
      d.r.row(t) = d_o * states[t - first + 1].transpose();
      d.w.row(t) = decay(in, t).cwiseProduct(d.state.cwiseProduct(before).rowwise().sum());
      d.k.row(t) = in.v.row(t) * d.state.transpose();
      d.v.row(t) = in.k.row(t) * d.state;
      d.a.row(t) = d_sa * before.transpose();
      d.b.row(t) = sa * d.state.transpose();
      for (Index c = 0; c < d.state.rows(); ++c)
        d.state.row(c) = std::exp(in.w(t, c)) * d.state.row(c) + in.a(t, c) * d_sa;
    }
  }
  return d;
}

}  // namespace warpgauge::reference
