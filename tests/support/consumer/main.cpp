#include <warpgauge/softmax.h>

#include <cstdio>

// Null tensors are refused before any launch, so this needs no GPU.
int main() {
  const warpgauge::Status status = warpgauge::softmax_forward({warpgauge::DType::fp32, 2, 8}, nullptr);
  std::puts(status.detail);
  return status.code == warpgauge::Status::Code::invalid_argument ? 0 : 1;
}
