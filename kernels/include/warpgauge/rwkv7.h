// For each sequence and head, with an fp32 state S (key_dim, value_dim):
//   S <- diag(exp(w)) S + b (a^T S) + k v^T        o = scale r^T S
#pragma once

#include "warpgauge/common.h"

namespace warpgauge {

inline constexpr int kRwkv7LargestHead = 256;

enum class Rwkv7Algorithm { automatic, recurrent, chunked };

struct Rwkv7Inputs {
  DType dtype = DType::bf16;
  bool fp32_w = false;  // w and dw are fp32 whatever dtype is.
  int64_t sequences = 0;
  int64_t tokens = 0;  // Of all sequences together, below 2^31.
  int heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  const void* r = nullptr;  // (tokens, heads, key_dim), as are all but v
  const void* w = nullptr;
  const void* k = nullptr;
  const void* v = nullptr;  // (tokens, heads, value_dim)
  // Give kk and a, which stand for -kk and kk * a in the formula, or else a and b.
  const void* kk = nullptr;
  const void* a = nullptr;
  const void* b = nullptr;
  const float* initial_state = nullptr;  // (sequences, heads, key_dim, value_dim), or null for zeros
  // (sequences + 1), or null for equal lengths. Later tokens give zeros. Unless it rises from 0 to at most `tokens`,
  // every output is NaN.
  const int64_t* cu_seqlens = nullptr;
  float scale = 1;
  bool reverse = false;
  Rwkv7Algorithm algorithm = Rwkv7Algorithm::automatic;
};

// States that outlive a call, for serving. Each sequence reads its entry and writes it back, rounded to nearest once.
struct Rwkv7Pool {
  void* states = nullptr;  // (entries, heads, key_dim, value_dim)
  DType dtype = DType::fp32;
  int64_t entries = 0;
  // (sequences), on the device and distinct. A slot outside the pool, such as -1, skips its sequence and gives zeros.
  const int32_t* slots = nullptr;
  int64_t stride = 0;  // Elements from one entry to the next; 0 means that they are dense.
};

struct Rwkv7Forward {
  Rwkv7Inputs in;
  void* o = nullptr;
  float* final_state = nullptr;  // Optional, and may be `initial_state`.
  Workspace checkpoints;         // Optional: saves the backward call a pass.
  const char* variant = nullptr;
  Workspace workspace;  // Optional: lets the call split long sequences, to keep the whole GPU busy.
  Rwkv7Pool pool;       // Optional, in place of `initial_state` and `final_state`.
};

struct Rwkv7Backward {
  Rwkv7Inputs in;
  const void* d_o = nullptr;
  const float* dfinal_state = nullptr;  // Optional.
  void* dr = nullptr;
  void* dw = nullptr;
  void* dk = nullptr;
  void* dv = nullptr;
  void* dkk = nullptr;  // dkk or db, as the inputs have kk or b.
  void* da = nullptr;
  void* db = nullptr;
  float* dinitial_state = nullptr;  // Optional.
  Workspace checkpoints;            // Optional: from a forward call with the very same `in`. Only read.
};

Status rwkv7_forward(const Rwkv7Forward& args, Stream stream);
Status rwkv7_backward(const Rwkv7Backward& args, Workspace workspace, Stream stream);

// These look at sizes, types and the current GPU, and at whether `cu_seqlens` and `checkpoints` are set.
size_t rwkv7_forward_workspace(const Rwkv7Inputs& in);
size_t rwkv7_checkpoint_bytes(const Rwkv7Inputs& in);  // Zero where the backward call always makes its own.
size_t rwkv7_backward_workspace(const Rwkv7Backward& args);

// The name of an entry of the recurrent forward kernel's tuning table, or null past its end.
const char* rwkv7_variant(int index);

}  // namespace warpgauge
