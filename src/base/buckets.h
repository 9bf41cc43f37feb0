#pragma once

#include <bit>
#include <cstdint>

#include "src/base/arithmetic.h"

namespace runner {

/// `size` rounded up to so many significant bits.
inline std::int64_t bucket(std::int64_t size, unsigned bits) {
  const std::uint64_t step = std::bit_floor(static_cast<std::uint64_t>(size)) >> (bits - 1);
  return step == 0 ? size : round_up(size, static_cast<std::int64_t>(step));
}

/// Rounded up by at most a sixteenth. Kernels that are slow to choose for do so once for each such
/// value, and `prepare` visits them all.
inline std::int64_t fine_bucket(std::int64_t size) { return bucket(size, 5); }

}  // namespace runner
