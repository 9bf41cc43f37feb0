#pragma once

#include "runner/kernel.h"
#include "src/kernels/cuda/policy/gemm.h"

// Which of the three GEMM kernels of sm_90 takes a case of `linear` or `matmul` in an untuned plan.
namespace runner::cuda::sm90 {

/// cuda.gemm_narrow takes up to this many rows.
inline constexpr std::int64_t max_narrow_rows = 1024;

policy::GemmSizes sizes_of(const Case& problem);

/// Whether the epilogue combines pairs of columns, which cuda.gemm_tiles cannot.
bool pairs_columns(const Case& problem);

/// Whether cuda.gemm_narrow is expected to be faster than the kernel that would run otherwise.
bool narrow_is_fastest(const Case& problem);

}  // namespace runner::cuda::sm90
