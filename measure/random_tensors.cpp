#include "measure/random_tensors.h"

#include <functional>

namespace runner::tools {
namespace {

Graph widening(DType from) {
  Graph graph("widen");
  graph.output("y", graph.add(ops::Cast{DType::f32}, {graph.input("x", from, {"count"})}));
  return graph;
}

}  // namespace

RandomTensors::RandomTensors(const Context& context, DType drawn)
    : context_(context), drawn_(drawn), widen_(context, widening(drawn)) {}

Tensor RandomTensors::normal(const std::string& name, const TensorDesc& desc, float mean,
                             float deviation) const {
  Tensor values = context_.empty(drawn_, {desc.numel()});
  random_fill(values, std::hash<std::string>()(name), {.mean = mean, .deviation = deviation});
  if (desc.dtype != drawn_) values = widen_.run({values})[0];
  return values.view(desc);
}

Tensor RandomTensors::token_ids(std::int64_t batch, std::int64_t tokens,
                                std::int64_t vocabulary) const {
  Tensor ids = context_.empty(DType::i64, {batch, tokens});
  random_fill(ids, 1, {.low = 0, .high = vocabulary});
  return ids;
}

WeightSource RandomTensors::weights() const {
  return [*this](const std::string& name, const TensorDesc& desc) {
    const bool scale = desc.rank() == 1 && name.ends_with(".weight");
    return normal(name, desc, scale ? 1 : 0, 0.02F);
  };
}

}  // namespace runner::tools
