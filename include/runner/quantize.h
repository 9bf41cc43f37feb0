#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "runner/context.h"
#include "runner/graph.h"

// Converting weights at load. docs/quantisation.md has the formats and what each costs.
namespace runner {

enum class Quantization : std::uint8_t {
  none,
  fp8,   ///< Weights by channel, and inputs by row in each run.
  int8,  ///< Weights only, by channel.
  int4,  ///< Weights only, in groups of 128, or else of 64 or 32; else as int8.
};

RUNNER_API std::string_view to_string(Quantization format);
RUNNER_API Quantization parse_quantization(std::string_view name);

/// The weight of a `linear`, as the `quantize` op gives it.
struct RUNNER_API QuantizedWeight {
  /// Converts a floating `weight` [out, in] on the context's device, and waits.
  static QuantizedWeight of(const Context& context, const Tensor& weight, Quantization format);

  /// Adds what stands for linear(input, weight, bias), whose result is `node`. Its constants are
  /// `name` with ".values", ".scales" and ".zero_points".
  Value linear(Graph& graph, const std::string& name, const Value& input, const Value& bias,
               const std::string& node) const;

  DType dtype = DType::f32;  ///< Of the weight that it stands for.
  Tensor values{};
  Tensor scales{};
  std::optional<Tensor> zero_points{};
};

/// A graph in which each `linear` whose weight is a constant of its own graph has that quantised.
/// It warns of the products that it leaves.
RUNNER_API Graph quantize_linears(const Context& context, const Graph& graph, Quantization format);

}  // namespace runner
