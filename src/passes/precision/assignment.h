#pragma once

#include <span>
#include <vector>

#include "src/passes/precision/ranges.h"

// The backward half of mixed precision: which nodes compute in f32.
namespace runner::precision {

struct NodeTypes {
  DType dtype{};                  ///< What the node computes in: f32 or the target.
  std::vector<DType> operands{};  ///< What each operand must be cast to, if it is not that.
  std::vector<DType> results{};
};

/// The op with `dtype` in each parameter that holds f32, f16 or bf16.
Op with_dtype(Op op, DType dtype);

/// The types for each node, those that hand over outputs among them. It tells `weights`
/// which constants stay in f32, and throws if a weight that does not fit would reach 16 bits.
std::vector<NodeTypes> assign_types(const Subject& subject, std::span<const Range> ranges,
                                    Weights& weights);

}  // namespace runner::precision
