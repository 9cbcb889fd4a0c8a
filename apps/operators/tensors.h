// Each call's tensors under their operator's names. The program's bindings and the Python module both fill them in from
// here. A pointer to const is an input, and any other an output.
#pragma once

#include "warpgauge/router.h"
#include "warpgauge/rwkv7.h"
#include "warpgauge/softmax.h"
#include "warpgauge/sse.h"
#include "warpgauge/topk.h"

namespace warpgauge {

void visit_tensors(SoftmaxForward& args, auto&& visit) { visit("x", args.x)("y", args.y); }

void visit_tensors(SoftmaxBackward& args, auto&& visit) { visit("y", args.y)("dy", args.dy)("dx", args.dx); }

// Indices have a field for each width, of which one is set.
void visit_tensors(TopkForward& args, auto&& visit) {
  visit("x", args.x)("lengths", args.lengths)("given_indices", args.given_indices);
  visit("given_indices32", args.given_indices32)("y_vals", args.out.y_vals)("bitmatrix", args.out.bitmatrix);
  visit("y_indx", args.out.y_indx)("y_indx32", args.out.y_indx32);
}

void visit_tensors(TopkBackward& args, auto&& visit) {
  visit("x", args.x)("y_indx", args.y_indx)("y_indx32", args.y_indx32)("dy_vals", args.dy_vals)("dx", args.dx);
}

void visit_tensors(TopkRouting& args, auto&& visit) {
  visit("y_indx", args.y_indx)("y_indx32", args.y_indx32)("col_sum", args.col_sum);
  visit("col_sorted_indx", args.col_sorted_indx)("row_sorted_indx", args.row_sorted_indx);
}

void visit_tensors(RouterForward& args, auto&& visit) {
  visit("x", args.gate.x)("bias", args.bias)("weights", args.weights)("ids", args.ids);
}

void visit_tensors(RouterBackward& args, auto&& visit) {
  visit("x", args.gate.x)("ids", args.ids)("dweights", args.dweights)("dx", args.dx);
}

void visit_tensors(RouterBlocks& args, auto&& visit) {
  visit("ids", args.ids)("sorted_ids", args.sorted_ids)("block_experts", args.block_experts)("n_padded", args.n_padded);
}

void visit_tensors(SseForward& args, auto&& visit) {
  visit("q", args.q)("k", args.k)("v", args.v)("g", args.g)("e", args.e);
  visit("q_out", args.q_out)("k_out", args.k_out)("v_out", args.v_out)("g_out", args.g_out)("e_out", args.e_out);
  visit("mask_w", args.mask_w)("mask_r", args.mask_r);
}

void visit_tensors(SseBackward& args, auto&& visit) {
  visit("q", args.q)("k", args.k)("e_out", args.e_out)("mask_w", args.mask_w)("mask_r", args.mask_r);
  visit("dq_out", args.dq_out)("dk_out", args.dk_out)("dv_out", args.dv_out)("dg_out", args.dg_out);
  visit("de_out", args.de_out)("dq", args.dq)("dk", args.dk)("dv", args.dv)("dg", args.dg)("de", args.de);
}

void visit_tensors(Rwkv7Inputs& in, auto&& visit) {
  visit("r", in.r)("w", in.w)("k", in.k)("v", in.v)("kk", in.kk)("a", in.a)("b", in.b);
  visit("initial_state", in.initial_state)("cu_seqlens", in.cu_seqlens);
}

void visit_tensors(Rwkv7Forward& args, auto&& visit) {
  visit_tensors(args.in, visit);
  visit("slots", args.pool.slots)("o", args.o)("final_state", args.final_state);
}

void visit_tensors(Rwkv7Backward& args, auto&& visit) {
  visit_tensors(args.in, visit);
  visit("do", args.d_o)("dfinal_state", args.dfinal_state)("dinitial_state", args.dinitial_state);
  visit("dr", args.dr)("dw", args.dw)("dk", args.dk)("dv", args.dv)("dkk", args.dkk)("da", args.da)("db", args.db);
}

}  // namespace warpgauge
