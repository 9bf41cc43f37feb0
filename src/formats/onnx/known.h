#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runner/tensor.h"
#include "src/context/registry.h"

// ONNX computes sizes with ordinary ops on small tensors, where our ops take Dim expressions. So
// the importer follows the elements of such tensors.
namespace runner::onnx {

/// Larger tensors are data.
inline constexpr std::int64_t max_known = 256;

/// An element of a known tensor: `whole / divisor`, or `real` if it is a floating constant.
struct Number {
  Dim whole{};
  std::int64_t divisor = 1;
  bool is_size = false;  ///< It is never negative, even if its expression does not show that.
  std::optional<double> real{};

  [[nodiscard]] bool is_static() const { return whole.is_static(); }
  /// Only if it is static.
  [[nodiscard]] double value() const { return real ? *real : static_cast<double>(whole.value()); }
  /// Nothing if it may have a fraction.
  [[nodiscard]] std::optional<Dim> as_dim() const;
};

/// `value` as a fraction with a small power of two below, if it is one.
std::optional<Number> as_fraction(double value);

struct Known {
  TensorDesc desc;
  std::vector<Number> elements;

  /// A small CPU tensor's.
  static Known of(const Tensor& tensor);

  [[nodiscard]] bool is_static() const;
  /// Only if it is static.
  [[nodiscard]] Tensor tensor() const;
};

/// The result `output` of an op on known operands.
/// Nothing if it cannot be followed exactly.
std::optional<Known> evaluate(const OpEntry& entry, const Op& op,
                              std::span<const Known* const> operands, std::size_t output,
                              const TensorDesc& result);

}  // namespace runner::onnx
