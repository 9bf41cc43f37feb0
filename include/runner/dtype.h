#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "runner/export.h"

namespace runner {

/// An element type. `boolean` is spelled "bool" in text. Cache files hold the numbers, so new types
/// go at the end.
enum class DType : std::uint8_t { f32, f16, bf16, f8e4m3, i8, u8, i32, i64, boolean };

constexpr std::size_t size_of(DType dtype) {
  if (dtype == DType::i64) return 8;
  if (dtype == DType::f32 || dtype == DType::i32) return 4;
  return dtype == DType::f16 || dtype == DType::bf16 ? 2 : 1;
}

constexpr bool is_floating(DType dtype) {
  return dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16 ||
         dtype == DType::f8e4m3;
}

RUNNER_API std::string_view to_string(DType dtype);

/// Takes the usual spellings in any case: "bf16", "BF16", "bfloat16", "torch.bfloat16".
RUNNER_API DType parse_dtype(std::string_view name);

/// The type that PyTorch gives to arithmetic on tensors of these two.
RUNNER_API DType promote(DType a, DType b);

}  // namespace runner
