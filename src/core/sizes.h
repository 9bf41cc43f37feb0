#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "runner/dim.h"

namespace runner {

/// Counts a negative index from the end, also where its sign is not known yet.
inline Dim from_start(const Dim& index, const Dim& size) {
  return index + size * min(max(0 - index, 0), 1);
}

/// The product of the sizes from `first` up to `end`, or up to the last.
inline Dim product(const Dims& sizes, std::size_t first = 0, std::size_t end = SIZE_MAX) {
  Dim result = 1;
  for (std::size_t axis = first; axis < std::min(end, sizes.size()); ++axis)
    result = result * sizes[axis];
  return result;
}

}  // namespace runner
