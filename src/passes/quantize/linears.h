#pragma once

#include <functional>

#include "runner/quantize.h"

namespace runner {

/// What becomes of a graph's constants.
struct Quantizer {
  /// For the weight of a product, unless that is to stay as it is.
  std::function<std::optional<QuantizedWeight>(const std::string& name, const Tensor&)> for_product;
  /// For any other reader.
  std::function<Tensor(const std::string& name, const Tensor&)> for_others;
  bool warns = true;  ///< Of the products that stay.
};

Graph with_quantised_linears(const Context& context, const Graph& graph, const Quantizer& quantize);

}  // namespace runner
