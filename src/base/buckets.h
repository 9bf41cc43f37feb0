#pragma once

#include <bit>
#include <cstdint>

#include "src/base/arithmetic.h"

namespace runner {

/// `size` rounded up to five significant bits, so by at most a sixteenth. Kernels that are slow to
/// choose for do so once for each such value, and `prepare` visits them all.
inline std::int64_t fine_bucket(std::int64_t size) {
  const std::uint64_t step = std::bit_floor(static_cast<std::uint64_t>(size)) / 16;
  return step == 0 ? size : round_up(size, static_cast<std::int64_t>(step));
}

}  // namespace runner
