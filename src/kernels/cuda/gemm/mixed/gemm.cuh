#pragma once

#include "src/kernels/cuda/gemm/mixed/params.cuh"

// The host side of the mixed-input GEMM, which linears and experts share.
namespace runner::cuda::mixed {

/// A weight among a case's inputs, with its scales and zero points if it has any.
struct Weight {
  Weight(const Case& problem, bool is_fp4);

  /// Those of linears and of experts have the same places.
  static constexpr std::size_t values = ops::At::weight;
  static constexpr std::size_t scales = ops::At::scales;
  static constexpr std::size_t zero_points = ops::At::zero_points;

  [[nodiscard]] int64_t bytes() const { return columns * k * Layout{format}.bits() / 8; }
  [[nodiscard]] bool scales_sums() const { return Layout{format}.bits() == 8 && groups == 1; }

  Format format = Format::dense;
  int64_t columns = 0;  ///< The GEMM's N.
  int64_t k = 0;
  int64_t groups = 1;
  bool is_constant = true;
};

/// Whether the kernel takes the weight and the input, which is the first operand.
Support supports_operands(const Case& problem, const Weight& weight);

struct Tiling {
  int rows = 0;
  int splits = 1;
  bool warpgroups = false;

  [[nodiscard]] Choice choice() const;
  static Tiling of(const Choice& choice);
};

/// The tilings for `matrices` products with about `rows` rows each, the likeliest to be fastest
/// first.
std::vector<Tiling> tilings(const Case& problem, const Weight& weight, int64_t matrices,
                            int64_t rows, int most_splits);

/// One launch, or two if K is split without a cluster.
class Gemm {
 public:
  Gemm() = default;
  /// `params` has its rows, its epilogue, the input's stride and any routing.
  Gemm(const Case& problem, const Weight& weight, Tiling tiling, int64_t row_tiles, Params params);

  [[nodiscard]] std::size_t scratch_bytes() const { return scratch_bytes_; }
  /// The parameters with the addresses of the input and the weight.
  [[nodiscard]] Params bound(const Arguments& arguments) const;
  void launch(const Params& params, bool dependent, Stream stream) const;

 private:
  Launcher<Params> gemm_;
  Launcher<Params> summing_;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace runner::cuda::mixed
