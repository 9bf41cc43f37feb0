#pragma once

#include <cstdint>

// Chance comes from hashes of fixed seeds, so the solver's results repeat.
namespace runner::mem {

/// The SplitMix64 step.
constexpr std::uint64_t mix(std::uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

/// In [0, 1).
constexpr double fraction(std::uint64_t key) {
  return static_cast<double>(mix(key) >> 11) * 0x1p-53;
}

}  // namespace runner::mem
