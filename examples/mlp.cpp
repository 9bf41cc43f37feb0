// The smallest use of the library: build a graph, set it up for a shape, and execute it.
#include <runner/runner.h>

#include <iostream>

using namespace runner;

int main() try {
  const Context context({.device = Device::best()});
  const Tensor weight = context.empty(DType::bf16, {1024, 256});
  random_fill(weight, 1, {.deviation = 0.06F});

  Graph graph("mlp");
  const Value x = graph.input("x", DType::bf16, {"tokens", 256});
  const Value up = graph.add(ops::Linear{}, {x, graph.constant("up", weight)}, "up_proj");
  graph.output("y", graph.add(ops::Gelu{}, {up}, "act"));
  const OpsRunner mlp(context, graph);

  const Tensor input = context.empty(DType::bf16, {7, 256});
  random_fill(input, 2);
  const Plan plan = mlp.setup({input});
  const Tensor output = context.empty(plan.outputs()[0]);
  const Tensor workspace = context.allocate(plan.workspace_bytes());
  mlp.execute(plan, {.inputs = {input}, .outputs = {output}, .workspace = workspace}).check();

  std::cout << to_string(output.desc()) << " on " << to_string(context.device()) << " starts with "
            << output.to_vector<float>()[0] << '\n';
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
