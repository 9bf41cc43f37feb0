#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace runner::ops {

/// (input [..., size], cos, sin): turns pairs of elements by angles whose cosines and sines are
/// given.
struct RotaryEmbedding {
  static constexpr std::string_view name = "rotary_embedding";
  bool interleaved = false;  ///< Pairs (2i, 2i+1) rather than (i, i + rotary_size/2).
  /// Only so many leading elements of a row are turned. All, if left out.
  std::optional<std::int64_t> rotary_size{};
  void fields(auto&& field) {
    field("interleaved", interleaved);
    field("rotary_size", rotary_size);
  }
};

}  // namespace runner::ops
