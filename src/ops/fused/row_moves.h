#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "runner/op.h"

// A move is a step of a region that rearranges whole rows. It moves no data: the generated kernel
// works out which row of the move's operand it needs, and computes that. So each value lies in a
// *frame*, the shape of the rows between two moves, to which the loads there are broadcast.
namespace runner {

struct RowMove {
  /// The names of a move's step.
  static constexpr std::string_view reshape = "reshape_rows";
  static constexpr std::string_view select = "select_rows";  ///< A permutation or a slice.
  static constexpr std::string_view roll = "roll_rows";
  static constexpr std::string_view pad = "pad_rows";  ///< Its parameter `value` is the fill.

  /// An axis of the operand, whose index is `start + step * (the index along result_axis)`.
  struct Axis {
    Dim size;
    std::int64_t result_axis = -1;  ///< -1 if there is none, and throughout a reshape.
    Dim start = 0;
    std::int64_t step = 1;
  };

  static bool is_move(const Op& op) { return op.name.ends_with("_rows"); }

  std::vector<Axis> axes;  ///< All but the last.
};

/// The sizes of a region of rows. They depend on the dynamic dimensions, so they are the fused op's
/// parameters, and no part of its Region.
struct RowGeometry {
  Dims rows;                   ///< The frame of the first output.
  std::vector<RowMove> moves;  ///< In the order of the steps.

  static RowGeometry of(const Op& op);
  [[nodiscard]] std::vector<Param> as_params() const;
};

}  // namespace runner
