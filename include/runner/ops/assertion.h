#pragma once

#include <string>
#include <string_view>

namespace runner::ops {

/// (condition, value?): returns the condition, and is a fault wherever that is false. It runs even
/// if nothing reads its result. The error gives the message, and the integer value at that place.
struct Assert {
  static constexpr std::string_view name = "assert";
  std::string message = "an assertion is false";
  void fields(auto&& field) { field("message", message); }
};

}  // namespace runner::ops
