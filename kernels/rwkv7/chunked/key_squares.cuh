// What mild and steep chunks share of the gradients that sum over values. Squares are (channel, token), which puts a
// channel's tokens in four lanes.
#pragma once

#include "rwkv7/chunked/band.cuh"
#include "rwkv7/chunked/slot.cuh"

namespace warpgauge::rwkv7::chunked {

// Of a tile that holds an input as it came.
template <class T, class Tile>
__device__ Square input_square(const Tile& tile, const Lanes& lanes, int first_key) {
  return tile.template load<Side::left, Turn::transposed, 1>(lanes, first_key).template values<T>();
}

// At so many tokens after the first of pair i.
template <class S>
__device__ float decay_at(const BackwardSlot<S>& slot, int first_key, int i, int later) {
  return slot.decay.data[Square::col(i) + later][first_key + Square::row(i)];
}

// The terms with S and dZ, and this lane's shares of the diagonal of S^T dZ.
struct StateTerms {
  Square a, r, b, k;
  float dots[2];
};

// A warp's gradients in true units.
struct KeyResults {
  Square dw, dr, dk, of_a_source, of_b_source;

  template <class S>
  __device__ void write(const Rwkv7Backward& p, const Chunk& chunk, const Band& band, const Lanes& lanes,
                        BackwardSlot<S>& slot) const {
    using T = typename S::T;
    __syncwarp();
    band.stage<T>(dw, lanes, slot.v), band.stage<T>(dr, lanes, slot.r), band.stage<T>(dk, lanes, slot.k);
    band.stage<T>(of_a_source, lanes, slot.a), band.stage<T>(of_b_source, lanes, slot.b);
    __syncwarp();
    const uint4 pieces[] = {band.staged(slot.v), band.staged(slot.r), band.staged(slot.k), band.staged(slot.a),
                            band.staged(slot.b)};
    if (p.in.fp32_w)
      band.write_floats(p.dw, chunk, dw);
    else
      band.write(p.dw, chunk, pieces[0]);
    band.write(p.dr, chunk, pieces[1]), band.write(p.dk, chunk, pieces[2]);
    band.write(a_source_gradient(p), chunk, pieces[3]), band.write(b_source_gradient(p), chunk, pieces[4]);
  }
};

}  // namespace warpgauge::rwkv7::chunked
