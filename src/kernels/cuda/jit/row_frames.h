#pragma once

#include <cstddef>
#include <vector>

#include "src/ops/fused/region.h"
#include "src/ops/fused/row_moves.h"

namespace runner::jit {

/// The frame of each value of a region. Frame 0 is that of the first output, and frame k + 1 that
/// of the operand of move k.
struct RowFrames {
  explicit RowFrames(const Region& region) : of_values(region.loads + region.steps.size()) {
    for (std::size_t i = 0; i < region.steps.size(); ++i) {
      if (RowMove::is_move(region.steps[i].op)) moves.push_back(i);
    }
    std::size_t frame = moves.size();
    for (std::size_t i = region.steps.size(); i-- > 0;) {
      const std::size_t own =
          RowMove::is_move(region.steps[i].op) ? frame-- : of_values[region.loads + i];
      for (const std::int64_t operand : region.steps[i].operands) {
        if (operand != Region::left_out) of_values[operand] = own;
      }
    }
  }

  std::vector<std::size_t> of_values;
  std::vector<std::size_t> moves;  ///< Their places among the steps.
};

}  // namespace runner::jit
