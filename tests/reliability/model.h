#pragma once

#include "runner/fixtures.h"

namespace runner::test {

/// x [1, tokens, 16] through a norm, products, a view, attention and a chain.
inline Graph small_model() {
  const Context host({.device = Device::cpu()});
  Graph graph("small");
  const Value x = graph.input("x", DType::f32, {1, "tokens", 16});
  const Value weight = graph.constant("weight", random(host, DType::f32, {16, 16}, 1, 0.25F));
  Value y = graph.add(ops::Linear{}, {graph.add(ops::RmsNorm{}, {x}), weight});
  y = graph.add(ops::Unsqueeze{1}, {y});
  y = graph.add(ops::Attention{.is_causal = true}, {y, y, y});
  y = graph.add(ops::Linear{}, {y, graph.add(ops::Transpose{}, {weight})});
  graph.output("y", graph.add(ops::Tanh{}, {graph.add(ops::Mul{}, {y, 3})}));
  return graph;
}

/// A setup, and enough executes to launch, to capture and to replay.
inline Tensor serve(const OpsRunner& runner, const Tensor& x, Stream stream = nullptr) {
  const Plan plan = runner.setup({x});
  const Bindings bindings = bindings_for(runner, plan, {x});
  for (int launch = 0; launch < 3; ++launch) runner.execute(plan, bindings, stream).check();
  return bindings.outputs[0];
}

}  // namespace runner::test
