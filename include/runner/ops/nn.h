#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "runner/dim.h"

namespace runner::ops {

/// (input [..., in], weight [out, in], bias [out]?)
struct Linear {
  static constexpr std::string_view name = "linear";
};

/// (input [tokens, in] or [tokens, k, in], weight [experts, out, in], ids [tokens, k],
/// bias [experts, out]?, scales?, zero_points?, permutation [experts, in]?): [tokens, k, out], each
/// row by the linear layer that its id names. With scales, the weight is as `dequantize` takes it.
struct ExpertLinear {
  static constexpr std::string_view name = "expert_linear";
  bool fp4 = false;  ///< Whether a weight in u8 holds pairs of e2m1 floats, and not of int4.
  void fields(auto&& field) { field("fp4", fp4); }
};

/// (input, other): batch axes broadcast, and either may be a vector.
struct Matmul {
  static constexpr std::string_view name = "matmul";
};

/// (input: i32 or i64 indices, weight [rows, width])
struct Embedding {
  static constexpr std::string_view name = "embedding";
};

/// (input, weight?)
struct RmsNorm {
  static constexpr std::string_view name = "rms_norm";
  std::optional<double> eps{};             ///< The epsilon of f32 if left out.
  std::optional<Dims> normalized_shape{};  ///< The weight's shape, or else the last axis.
  void fields(auto&& field) {
    field("eps", eps);
    field("normalized_shape", normalized_shape);
  }
};

/// (input, weight?, bias?)
struct LayerNorm {
  static constexpr std::string_view name = "layer_norm";
  double eps = 1e-5;
  std::optional<Dims> normalized_shape{};  ///< The weight's or bias's shape, or else the last axis.
  void fields(auto&& field) {
    field("eps", eps);
    field("normalized_shape", normalized_shape);
  }
};

/// (input)
struct Softmax {
  static constexpr std::string_view name = "softmax";
  std::int64_t dim = -1;
  void fields(auto&& field) { field("dim", dim); }
};

/// (input): the i64 index of the first greatest value, where NaN is greater than all.
struct Argmax {
  static constexpr std::string_view name = "argmax";
  std::optional<std::int64_t> dim{};  ///< Over the flattened input if left out.
  bool keepdim = false;
  void fields(auto&& field) {
    field("dim", dim);
    field("keepdim", keepdim);
  }
};

}  // namespace runner::ops
