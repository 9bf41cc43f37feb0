#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "runner/dtype.h"

// Quantised tensors are values and scales, in groups along the last axis. docs/reference/ops.md
// has the formats.
namespace runner::ops {

/// (input): values and scales, and for int4 also zero points.
struct Quantize {
  static constexpr std::string_view name = "quantize";
  std::string format = "int8";               ///< "int8", "int4" or "fp8".
  std::optional<std::int64_t> group_size{};  ///< The whole row if left out.
  void fields(auto&& field) {
    field("format", format);
    field("group_size", group_size);
  }
};

/// (input, scales, zero_points?), in the scales' type. As the weight of a `linear` with few rows,
/// it is never written out.
struct Dequantize {
  static constexpr std::string_view name = "dequantize";
};

/// (input f8e4m3 [..., in], weight f8e4m3 [out, in], input_scales f32 [..., 1], weight_scales f32
/// [out, 1], bias [out]?)
struct ScaledLinear {
  static constexpr std::string_view name = "scaled_linear";
  DType dtype = DType::bf16;  ///< Of the bias and the result.
  void fields(auto&& field) { field("dtype", dtype); }
};

}  // namespace runner::ops
