#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runner/dtype.h"

namespace runner::ops {

/// (input, other): input + alpha * other.
struct Add {
  static constexpr std::string_view name = "add";
  double alpha = 1;
  void fields(auto&& field) { field("alpha", alpha); }
};

/// (input, other): input - alpha * other.
struct Sub {
  static constexpr std::string_view name = "sub";
  double alpha = 1;
  void fields(auto&& field) { field("alpha", alpha); }
};

/// (input, other)
struct Mul {
  static constexpr std::string_view name = "mul";
};

/// (input, other): true division, so integers give f32.
struct Div {
  static constexpr std::string_view name = "div";
};

/// (input, other): a NaN in either wins.
struct Maximum {
  static constexpr std::string_view name = "maximum";
};

/// (input, other): a NaN in either wins.
struct Minimum {
  static constexpr std::string_view name = "minimum";
};

/// (input)
struct Neg {
  static constexpr std::string_view name = "neg";
};

/// (input)
struct Relu {
  static constexpr std::string_view name = "relu";
};

/// (input)
struct Gelu {
  static constexpr std::string_view name = "gelu";
  std::string approximate = "none";  ///< "none" for the erf form, or "tanh".
  void fields(auto&& field) { field("approximate", approximate); }
};

/// (input)
struct Silu {
  static constexpr std::string_view name = "silu";
};

struct Hardswish {
  static constexpr std::string_view name = "hardswish";
};

/// (input)
struct Sigmoid {
  static constexpr std::string_view name = "sigmoid";
};

/// (input)
struct Tanh {
  static constexpr std::string_view name = "tanh";
};

/// (input)
struct Cast {
  static constexpr std::string_view name = "cast";
  std::optional<DType> dtype{};  ///< Required.
  void fields(auto&& field) { field("dtype", dtype); }
};

/// (self, src): writes src, broadcast and cast, over a state. Returns the state's next version.
struct Copy {
  static constexpr std::string_view name = "copy_";
};

}  // namespace runner::ops
