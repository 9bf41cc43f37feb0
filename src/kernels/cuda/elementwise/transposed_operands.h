#pragma once

#include <optional>

#include "runner/kernel.h"
#include "src/base/loop.h"
#include "src/core/layout.h"

namespace runner::cuda {

/// An elementwise kernel would read a large transposed input element by element. A copy through
/// tiles is far quicker, and that of a constant is made only once, so this asks for one.
inline std::optional<Support> untransposed_operand(const Case& problem) {
  constexpr std::int64_t many_elements = 1 << 18;
  const TensorDesc& output = problem.outputs[0];
  for (std::size_t i = 0; output.numel() >= many_elements && i < problem.inputs.size(); ++i) {
    const TensorDesc& input = problem.inputs[i];
    const bool is_whole = input.shape == output.shape && is_dense(input);
    if (is_whole && broadcast_loop<2>({&output, &input}).inner_strides()[1] > 1)
      return Support::after_copy_of(i, axes_by_stride(output));
  }
  return std::nullopt;
}

}  // namespace runner::cuda
