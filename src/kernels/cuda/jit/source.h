#pragma once

#include <string>

#include "runner/kernel.h"

namespace runner::jit {

/// The kernel for a chain, in CUDA C++. It depends on the steps, on the inputs' types and on which
/// of those have rank 0, but on no size, stride, value or name.
struct ChainSource {
  static constexpr const char* kernel_name = "elementwise_chain";

  explicit ChainSource(const Case& problem);

  /// The kernel's source, preceded by the embedded headers that it needs.
  [[nodiscard]] std::string whole() const;

  int width;  ///< Elements for each thread.
  std::string kernel;
};

}  // namespace runner::jit
