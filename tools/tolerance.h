#pragma once

#include "runner/tensor.h"

// How `run --check` and `diff` judge whole graphs.
namespace runner::tools {

/// Rounding adds up over a graph, so these are some times what a single op is held to.
inline double tolerance_of(DType dtype) {
  if (dtype == DType::f8e4m3) return 1e-1;
  if (dtype == DType::bf16) return 5e-2;
  return dtype == DType::f16 ? 1e-2 : 1e-4;
}

/// For integers of one shape.
inline double share_that_differs(const Tensor& actual, const Tensor& expected) {
  const auto got = actual.to_vector<std::int64_t>();
  const auto wanted = expected.to_vector<std::int64_t>();
  double differing = 0;
  for (std::size_t i = 0; i < got.size(); ++i)
    differing += i >= wanted.size() || got[i] != wanted[i] ? 1 : 0;
  return got.empty() ? 0 : differing / static_cast<double>(got.size());
}

}  // namespace runner::tools
