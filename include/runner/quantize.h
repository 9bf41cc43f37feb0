#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "runner/context.h"
#include "runner/graph.h"

// Converting weights at load. docs/guides/quantisation.md has the formats and what each costs.
namespace runner {

enum class Quantization : std::uint8_t {
  none,
  fp8,   ///< Weights by channel, and inputs by row in each run.
  int8,  ///< Weights only, by channel.
  int4,  ///< Weights only, in groups of 128, or else of 64 or 32; else as int8.
};

RUNNER_API std::string_view to_string(Quantization format);
RUNNER_API Quantization parse_quantization(std::string_view name);

/// The weight of a `linear` or of an `expert_linear`, in the layout that the `quantize` op gives.
struct RUNNER_API QuantizedWeight {
  /// Converts a floating `weight`, [out, in] or [experts, out, in], on the context's device, and
  /// waits.
  static QuantizedWeight of(const Context& context, const Tensor& weight, Quantization format);

  /// Adds what stands for linear(input, weight, bias), whose result is `node`. Its constants are
  /// `name` with ".values", ".scales", ".zero_points" and ".permutation".
  Value linear(Graph& graph, const std::string& name, const Value& input, const Value& bias,
               const std::string& node) const;
  /// The weight that it stands for, on the context's device. It waits, and takes no fp4.
  [[nodiscard]] Tensor dequantized(const Context& context) const;

  DType dtype = DType::f32;  ///< Of the weight that it stands for.
  Tensor values{};
  Tensor scales{};
  std::optional<Tensor> zero_points{};
  /// i32 [in], or [experts, in]: the column of the weight that each column of the values stands
  /// for. With it, the groups of GPTQ's act-order are runs of columns.
  std::optional<Tensor> permutation{};
  bool is_fp4 = false;  ///< For experts alone: values in u8 are pairs of e2m1 floats.
  /// Whether fp8 values are dequantised, with scales in `dtype`, instead of the input being
  /// quantised.
  bool is_weight_only = false;
};

/// A graph in which each `linear` and `expert_linear` whose weight is a constant of its own graph
/// has that quantised. It warns of the products that it leaves.
RUNNER_API Graph quantize_linears(const Context& context, const Graph& graph, Quantization format);

/// A graph that has these weights for the constants of their names, whose own data is not read.
/// Other readers than `linear` and `expert_linear` get them dequantised. A `dtype` then converts
/// the graph as in `load_graph`.
RUNNER_API Graph with_quantized_weights(const Context& context, const Graph& graph,
                                        const std::map<std::string, QuantizedWeight>& weights,
                                        std::optional<DType> dtype = {});

}  // namespace runner
