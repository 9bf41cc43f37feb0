#pragma once

#include <cstdint>
#include <string_view>

namespace runner {

/// FNV-1a, which unlike std::hash is the same in every build.
constexpr std::uint64_t fnv_hash(std::string_view bytes, std::uint64_t seed = 0) {
  std::uint64_t hash = 0xCBF29CE484222325 ^ seed;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001B3;
  return hash;
}

}  // namespace runner
