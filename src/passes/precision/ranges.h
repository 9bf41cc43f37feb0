#pragma once

#include <optional>
#include <vector>

#include "src/graph/flat_graph.h"
#include "src/passes/precision/headroom.h"
#include "src/passes/precision/weights.h"

// The forward half of mixed precision: what the graph tells about the magnitude of each value.
// Inputs, and the results of GEMMs and norms, are taken for ordinary activations, which 16 bits
// hold. Everything else is measured against those.
namespace runner::precision {

/// A weight that does not fit the target type.
struct Oversized {
  ValueId weight = no_value;
  double magnitude = 0;  ///< With the constant factors that it has met since.
  bool is_mask = false;  ///< Only negative values are too large, and they scale no activation.
};

struct Range {
  /// An estimate, not a bound. It is infinite for what may overflow or must stay exact.
  double largest = 0;
  bool tiny = false;            ///< It may underflow.
  bool squared = false;         ///< It is a product of two activations, or a sum of such.
  bool extreme = false;         ///< It may hold the least or greatest value of f32 or bf16.
  bool gemm_needs_f32 = false;  ///< It is the result of a GEMM whose operands 16 bits cannot hold.
  bool indicator = false;       ///< It is a bool, or a cast of one.
  bool from_activations = false;    ///< Otherwise it follows from integers, sizes and constants.
  bool constant = false;            ///< It can be computed when the runner is made.
  double magnitude = 0;             ///< The true largest one, of a constant or a copy of it.
  std::optional<double> uniform{};  ///< The value of all its elements.
  std::optional<Oversized> oversized{};  ///< Such a weight, if its values reach this one.
  ValueId origin = no_value;             ///< What it is a whole view of, or itself.

  [[nodiscard]] bool needs_f32() const;
};

/// Numbers from here on count as the extremes of f32 and bf16, which files may give few digits.
inline constexpr double least_extreme = 3.38e38;

bool is_extreme(double number);

/// A graph under conversion.
struct Subject {
  DType target{};
  /// It has one floating type throughout, so it tells only which values are floating.
  FlatGraph graph;
  /// Each node that is no output, as its author wrote it.
  std::vector<const GraphData::Node*> written{};
  Headroom headroom{};
  /// It is the graph of an `if` or a `loop`. No range is followed into or out of such a graph, so
  /// its floating ports are f32, and so is the arithmetic that leads to its outputs.
  bool is_body = false;

  [[nodiscard]] DType input_type() const { return is_body ? DType::f32 : target; }

  /// A cast to the target type is the author's decision to narrow, so it counts as opaque.
  [[nodiscard]] OpTraits traits(std::size_t node) const;
};

/// The length of the sums in a `linear` or `matmul`, if it is static.
std::optional<std::int64_t> gemm_k(const FlatGraph& graph, const FlatNode& node);

/// One range for each value.
std::vector<Range> infer_ranges(const Subject& subject, Weights& weights);

}  // namespace runner::precision
