// Calls take device pointers, sizes and a stream. They never allocate, synchronise or throw.
#pragma once

#include <cstddef>
#include <cstdint>

struct CUstream_st;

namespace warpgauge {

using Stream = CUstream_st*;  // The same type as cudaStream_t.

enum class DType { bf16, fp16, fp32 };

struct [[nodiscard]] Status {
  enum class Code { ok, invalid_argument, unsupported, workspace_too_small, cuda_error };
  Code code = Code::ok;
  const char* detail = "";  // Static text: the kernel that was launched, or what went wrong.

  bool ok() const { return code == Code::ok; }
};

// Device scratch memory, aligned to 16 bytes. Its contents before and after a call mean nothing.
struct Workspace {
  void* data = nullptr;
  size_t bytes = 0;
};

// Rows from the smaller of the two counts on are padding.
struct ValidRows {
  int64_t on_host = INT64_MAX;
  const int32_t* on_device = nullptr;  // Read by the kernel, so a CUDA graph can vary it.
};

}  // namespace warpgauge
