#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runner/mem_solver.h"

namespace runner::mem {

using Index = std::int32_t;    ///< A position in Problem::items.
using Section = std::int32_t;  ///< A stretch of time with one maximal set of live buffers.
using Units = std::int64_t;    ///< A size or offset, in multiples of Problem::unit.
using Work = std::int64_t;     ///< Effort, counted in steps so that results repeat on any machine.

/// A buffer that is live in the sections [first, end).
struct Item {
  Section first = 0;
  Section end = 0;
  Units size = 0;

  [[nodiscard]] Section span() const { return end - first; }
};

/// What is left of the input once everything that cannot affect a placement is gone.
struct Problem {
  std::vector<Item> items;    ///< The buffers of non-zero size, by rising first section.
  std::vector<Index> source;  ///< Each item's position in the input.
  std::vector<Units> load;    ///< The total size that is live in each section.
  Bytes unit = 1;             ///< The greatest common divisor of the aligned sizes.
  Units lower_bound = 0;      ///< The greatest load.

  [[nodiscard]] Index count() const { return static_cast<Index>(items.size()); }
  [[nodiscard]] Section sections() const { return static_cast<Section>(load.size()); }

  /// Within 1% of the lower bound: not worth much more effort, unless the caller asks for it.
  [[nodiscard]] bool is_close(Units height) const {
    return height - lower_bound <= lower_bound / 100;
  }
};

struct Placement {
  std::vector<Units> offsets;  ///< One for each item.
  Units height = 0;
};

/// Checks the input. Afterwards, the sum of all sizes can be doubled without overflow.
Problem normalize(std::span<const Buffer> buffers, Bytes alignment);

}  // namespace runner::mem
