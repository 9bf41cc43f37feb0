#pragma once

#include <cmath>

namespace runner {

/// Whether two results of one element are a match that an error's norm should leave out: NaN in
/// both, as in a cache's unused slots, or a mask's large negative value, which would swamp it.
inline bool both_blank(double a, double b) {
  constexpr double mask_level = -9000;
  constexpr double rounding = 1e-2;
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) && std::isnan(b);
  return b < mask_level && (a == b || (std::isfinite(b) && std::abs(a - b) <= -rounding * b));
}

}  // namespace runner
