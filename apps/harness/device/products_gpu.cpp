#include "harness/device/products.h"

#include <cublasLt.h>

#include <array>

#include "harness/device/cuda_handles.h"
#include "harness/device/late_libraries.h"

namespace warpgauge::harness {
namespace {

constexpr size_t kWorkspaceBytes = 32 << 20;
constexpr int kAlgorithms = 4;

struct Types {
  cudaDataType_t factors, result, scale;
  cublasComputeType_t compute;
};

const std::map<ProductType, Types> kTypes{
    {{Element::fp64}, {CUDA_R_64F, CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F}},
    {{Element::fp32}, {CUDA_R_32F, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F}},
    {{Element::fp32, true}, {CUDA_R_32F, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32}},
    {{Element::fp16}, {CUDA_R_16F, CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F}},
    {{Element::bf16}, {CUDA_R_16BF, CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F}},
    {{Element::fp8_e4m3}, {CUDA_R_8F_E4M3, CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F}},
    {{Element::int8}, {CUDA_R_8I, CUDA_R_32I, CUDA_R_32I, CUBLAS_COMPUTE_32I}},
};

// The first factor is transposed, which is the one layout that every type has.
class Product {
 public:
  Product(Backend& backend, ProductType type, int64_t side)
      : types_(kTypes.at(type)),
        stream_(static_cast<cudaStream_t>(backend.stream())),
        factor_bytes_(side * side * size_of(type.element)),
        factors_(backend.allocate(2 * factor_bytes_)),
        result_(backend.allocate(side * side * std::max<int64_t>(size_of(type.element), 4))),
        workspace_(backend.allocate(kWorkspaceBytes)) {
    const Fill fill = type.element == Element::int8 ? Fill{Fill::Kind::levels, -127, 127} : Fill{};
    backend.generate(dense_view(factors_.get(), type.element, {2 * side, side}), fill, 0);
    store_element(&one_,
                  types_.scale == CUDA_R_32I   ? Element::int32
                  : types_.scale == CUDA_R_64F ? Element::fp64
                                               : Element::fp32,
                  1);
    check(cublasLtMatmulDescInit(&operation_, types_.compute, types_.scale));
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    if (type.element == Element::fp8_e4m3) set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});
    check(cublasLtMatrixLayoutInit(&factor_layout_, types_.factors, side, side, side));
    check(cublasLtMatrixLayoutInit(&result_layout_, types_.result, side, side, side));
  }

  std::vector<cublasLtMatmulAlgo_t> algorithms() {
    cublasLtMatmulPreferenceOpaque_t preference{};
    check(cublasLtMatmulPreferenceInit(&preference));
    check(cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &kWorkspaceBytes,
                                               sizeof kWorkspaceBytes));
    std::array<cublasLtMatmulHeuristicResult_t, kAlgorithms> found{};
    int count = 0;
    if (cublasLtMatmulAlgoGetHeuristic(handle(), &operation_, &factor_layout_, &factor_layout_, &result_layout_,
                                       &result_layout_, &preference, kAlgorithms, found.data(),
                                       &count) != CUBLAS_STATUS_SUCCESS)
      return {};
    std::vector<cublasLtMatmulAlgo_t> usable(count);
    for (int at = 0; at < count; ++at) usable[at] = found.at(at).algo;
    return usable;
  }

  void enqueue(const cublasLtMatmulAlgo_t& algorithm) {
    const double zero = 0;
    check(cublasLtMatmul(handle(), &operation_, &one_, factors_.get(), &factor_layout_, factors_.get() + factor_bytes_,
                         &factor_layout_, &zero, result_.get(), &result_layout_, result_.get(), &result_layout_,
                         &algorithm, workspace_.get(), kWorkspaceBytes, stream_));
  }

 private:
  // A cuBLAS handle holds one of cuBLASLt.
  static cublasLtHandle_t handle() { return reinterpret_cast<cublasLtHandle_t>(cublas_handle()); }

  template <class Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) {
    check(cublasLtMatmulDescSetAttribute(&operation_, attribute, &value, sizeof value));
  }

  Types types_;
  cudaStream_t stream_;
  int64_t factor_bytes_;
  std::shared_ptr<char> factors_, result_, workspace_;
  double one_ = 0;  // Holds a 1 of the scale's type.
  cublasLtMatmulDescOpaque_t operation_{};
  cublasLtMatrixLayoutOpaque_t factor_layout_{}, result_layout_{};
};

}  // namespace

void open_cublas() { open_late(WARPGAUGE_CUBLAS); }

std::vector<std::function<void()>> cublas_products(Backend& backend, ProductType type, int64_t side) {
  if (!kTypes.contains(type)) return {};
  open_cublas();
  const auto product = std::make_shared<Product>(backend, type, side);
  std::vector<std::function<void()>> ways;
  for (const cublasLtMatmulAlgo_t& algorithm : product->algorithms())
    ways.emplace_back([product, algorithm] { product->enqueue(algorithm); });
  return ways;
}

}  // namespace warpgauge::harness
