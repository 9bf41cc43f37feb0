#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "runner/op.h"

namespace runner {

/// A private op: elementwise ops that run as one kernel. Each result is rounded to its own type, so
/// the bits are those of the ops' own kernels. Its inputs and then its steps' results are numbered
/// through, and the last step gives its output.
struct Chain {
  static constexpr std::string_view name = "elementwise_chain";
  static constexpr std::size_t most_steps = 32;
  static constexpr std::size_t most_inputs = 16;
  static constexpr std::int64_t left_out = -1;

  struct Step {
    Op op;
    std::vector<std::int64_t> operands{};
    DType dtype{};
  };

  /// The steps lie in the op's parameters, and so in every key that is made of those.
  static Op encode(const std::vector<Step>& steps);
  static std::vector<Step> decode(const Op& op);
};

}  // namespace runner
