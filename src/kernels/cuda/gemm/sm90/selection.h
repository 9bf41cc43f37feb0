#pragma once

#include "runner/kernel.h"
#include "src/kernels/cuda/policy/gemm.h"

// Which of the three GEMM kernels of sm_90 takes a case of `linear` or `matmul` in an untuned plan.
namespace runner::cuda::sm90 {

/// cuda.gemm_narrow takes up to this many rows.
inline constexpr std::int64_t max_narrow_rows = 1024;

/// With more rows, it pays to round a bf16 input to fp8 beside fp8 weights.
inline constexpr std::int64_t max_unrounded_rows = 2;

/// Whether the weight is fp8, and the op allows the input to be rounded to fp8 too.
bool is_fp8(const Case& problem);

policy::GemmSizes sizes_of(const Case& problem);

/// Whether the epilogue combines pairs of columns or the weight is fp8, neither of which
/// cuda.gemm_tiles takes.
bool needs_wide(const Case& problem);

/// Whether cuda.gemm_narrow is expected to be faster than the kernel that would run otherwise.
bool narrow_is_fastest(const Case& problem);

}  // namespace runner::cuda::sm90
