#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "src/kernels/common/matmul_shape.h"
#include "src/kernels/cuda/gemm/cublaslt.h"

namespace runner::cublas {

/// How a matrix of ours looks to cuBLASLt, which is column-major.
struct Storage {
  bool transposed = false;
  std::int64_t leading = 1;
};

/// For a matrix that cuBLASLt should see as [rows, columns]. Nothing if its strides do not allow.
std::optional<Storage> storage_of(std::int64_t rows, std::int64_t columns, std::int64_t row_stride,
                                  std::int64_t column_stride);

/// The descriptors for a supported case of a product, fused or not. cuBLASLt computes the
/// transpose, b' * a', since its own row-major order excludes the bias.
class Product {
 public:
  Product(const Case& problem, const MatmulShape& shape);

  /// What, beside the algorithm, picks one of the library's kernels.
  [[nodiscard]] std::string_view kind() const { return {key_.data(), kind_bytes_}; }
  /// Everything that the heuristic sees.
  [[nodiscard]] const std::string& key() const { return key_; }

  [[nodiscard]] std::vector<cublasLtMatmulHeuristicResult_t> heuristics(
      const Handle& handle, std::size_t most, std::size_t scratch_limit) const;
  /// Nothing if the algorithm cannot do this product.
  [[nodiscard]] std::optional<std::size_t> scratch_bytes(
      const Handle& handle, const cublasLtMatmulAlgo_t& algorithm) const;
  void launch(const Handle& handle, const cublasLtMatmulAlgo_t& algorithm,
              const Arguments& arguments, std::size_t scratch_bytes, Stream stream) const;
  /// Without the loops over calls.
  [[nodiscard]] Product first_call() const;

 private:
  [[nodiscard]] std::size_t bias_input() const { return scaled_ ? 4 : 2; }

  /// The inner batch axis is cuBLASLt's, and any others are loops over calls.
  Loop<3> calls_;
  std::size_t element_bytes_;
  bool scaled_;  ///< scaled_linear, which is always one call.
  std::string key_;
  std::size_t kind_bytes_ = 0;
  std::array<std::uint32_t, 4> alignments_{};  ///< Of its A, B, C and D.
  // Only read, but cuBLASLt takes them through pointers that are not const.
  mutable cublasLtMatmulDescOpaque_t operation_{};
  mutable cublasLtMatrixLayoutOpaque_t left_{};
  mutable cublasLtMatrixLayoutOpaque_t right_{};
  mutable cublasLtMatrixLayoutOpaque_t result_{};
};

}  // namespace runner::cublas
