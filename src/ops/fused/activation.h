#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace runner {

/// The function that a fused op applies to its results. Only a convolution takes the last two.
enum class Activation : std::uint8_t { none, relu, silu, gelu, gelu_tanh, clamp, hardswish };

/// Declares an activation in a parameter struct's `fields`. Cache keys and dumps hold its name.
void activation_field(auto&& field, Activation& activation) {
  constexpr std::array<std::string_view, 7> names{"none",      "relu",  "silu",     "gelu",
                                                  "gelu_tanh", "clamp", "hardswish"};
  std::string name(names.at(static_cast<std::size_t>(activation)));
  field("activation", name);
  activation = static_cast<Activation>(std::ranges::find(names, name) - names.begin());
}

}  // namespace runner
