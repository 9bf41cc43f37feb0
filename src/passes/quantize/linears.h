#pragma once

#include <functional>

#include "runner/quantize.h"

namespace runner {

using Quantizer = std::function<QuantizedWeight(const Tensor& weight)>;

/// The graph in which each linear with a constant weight reads what `quantize` makes of that.
Graph with_quantised_linears(const Context& context, const Graph& graph, const Quantizer& quantize);

}  // namespace runner
