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

/// The storage that makes cuBLASLt see a matrix as [rows, columns], if its strides allow one.
std::optional<Storage> storage_of(std::int64_t rows, std::int64_t columns, std::int64_t row_stride,
                                  std::int64_t column_stride);

/// What `scaled_linear` needs for cuBLASLt's fp8 GEMM, whoever applies the scales.
Support supports_fp8_operands(const Case& problem);

/// The cuBLASLt descriptors for a supported GEMM, fused or not. cuBLASLt computes the transposed
/// result, b^T * a^T, since its row-major order does not allow a bias.
class Gemm {
 public:
  Gemm(const Case& problem, const MatmulShape& shape);

  /// The part of `key` that, with the algorithm, determines which cuBLASLt kernel runs.
  [[nodiscard]] std::string_view kind() const { return {key_.data(), kind_bytes_}; }
  /// Everything that the heuristic sees.
  [[nodiscard]] const std::string& key() const { return key_; }

  [[nodiscard]] std::vector<cublasLtMatmulHeuristicResult_t> heuristics(
      const Handle& handle, std::size_t most, std::size_t scratch_limit) const;
  /// The algorithm's workspace size, or nothing if it cannot run this GEMM.
  [[nodiscard]] std::optional<std::size_t> scratch_bytes(
      const Handle& handle, const cublasLtMatmulAlgo_t& algorithm) const;
  void launch(const Handle& handle, const cublasLtMatmulAlgo_t& algorithm,
              const Arguments& arguments, std::size_t scratch_bytes, Stream stream) const;
  /// The same GEMM, cut down to its first cuBLASLt call.
  [[nodiscard]] Gemm first_call() const;

 private:
  [[nodiscard]] std::size_t bias_input() const { return is_fp8_ ? 4 : 2; }

  /// cuBLASLt batches over the innermost batch axis. Any other axes are loops over calls.
  Loop<3> calls_;
  std::size_t element_bytes_;
  bool is_fp8_;  ///< Set for scaled_linear, which is always one call.
  bool scaled_;  ///< Its scales may be left out.
  std::string key_;
  std::size_t kind_bytes_ = 0;
  std::array<std::uint32_t, 4> alignments_{};  ///< The alignments of cuBLASLt's A, B, C and D.
  // These are only read, but cuBLASLt takes them through pointers that are not const.
  mutable cublasLtMatmulDescOpaque_t operation_{};
  mutable cublasLtMatrixLayoutOpaque_t left_{};
  mutable cublasLtMatrixLayoutOpaque_t right_{};
  mutable cublasLtMatrixLayoutOpaque_t result_{};
};

}  // namespace runner::cublas
