#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "runner/shape.h"

namespace runner {

/// The memory of one of a caller's tensors.
struct Extent {
  std::uintptr_t begin = 0;
  std::size_t bytes = 0;
  bool written = true;
  const TensorDesc* with_gaps = nullptr;  ///< Its layout, unless it fills all those bytes.
};

/// The places in the list of a written extent and of another that it overlaps. Two with gaps may
/// interleave, and overlap only if they share a byte. The time is about linear in their number.
std::optional<std::pair<std::size_t, std::size_t>> find_overlap(std::span<const Extent> extents);

}  // namespace runner
