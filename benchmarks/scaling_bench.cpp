// How building a graph, making its runner, setting it up and running it grow from 10,000 to 100,000
// nodes. It fails if a step takes over 35 times as long; a quadratic one would take 100.
//
//     opsrunner_scaling_bench [cpu|cuda]
#include <array>
#include <ctime>
#include <iostream>

#include "runner/runner.h"
#include "src/base/format.h"

namespace runner {
namespace {

/// Each adds about so many nodes after x [rows, 8].
struct Kind {
  const char* name;
  Value (*add)(Graph& graph, Value x, const Tensor& weight, int nodes);
};

Value residual_block(Graph& graph, const Value& x, const Value& weight) {
  const Value normed = graph.add(ops::RmsNorm{}, {x});
  const Value up = graph.add(ops::Gelu{}, {graph.add(ops::Linear{}, {normed, weight})});
  return graph.add(ops::Add{}, {x, graph.add(ops::Linear{}, {up, weight})});
}

constexpr std::array<Kind, 7> kinds{{
    {"elementwise chain",
     [](Graph& graph, Value x, const Tensor&, int nodes) {
       for (int i = 0; i < nodes; ++i) x = graph.add(ops::Tanh{}, {x});
       return x;
     }},
    {"views that ask for sizes",
     [](Graph& graph, Value x, const Tensor&, int nodes) {
       for (int i = 0; i < nodes; ++i) x = graph.add(ops::Reshape{{x.dim(1), x.dim(0)}}, {x});
       return x;
     }},
    {"blocks with own weights",
     [](Graph& graph, Value x, const Tensor& weight, int nodes) {
       for (int i = 0; i < nodes; i += 5)
         x = residual_block(graph, x, graph.constant(text("weight{}", i), weight));
       return x;
     }},
    {"calls of one block",
     [](Graph& graph, Value x, const Tensor& weight, int nodes) {
       Graph block;
       block.output("y", residual_block(block, block.input("x", DType::f32, {"n", 8}),
                                        block.constant("weight", weight)));
       for (int i = 0; i < nodes; i += 5) x = graph.call(block, {x})[0];
       return x;
     }},
    {"readers of one value",
     [](Graph& graph, Value x, const Tensor&, int nodes) {
       const Value first = x;
       for (int i = 0; i < nodes; i += 2)
         x = graph.add(ops::Add{}, {x, graph.add(ops::Softmax{}, {first})});
       return x;
     }},
    {"half of them live at once",
     [](Graph& graph, Value x, const Tensor&, int nodes) {
       std::vector<Value> live(nodes / 2);
       for (Value& value : live) value = x = graph.add(ops::Softmax{}, {x});
       for (; !live.empty(); live.pop_back()) x = graph.add(ops::Add{}, {x, live.back()});
       return x;
     }},
    {"inputs, outputs and dims",
     [](Graph& graph, Value x, const Tensor&, int nodes) {
       for (int i = 0; i < nodes; ++i) {
         const Value own = graph.input(text("x{}", i), DType::f32, {text("n{}", i)});
         graph.output(text("y{}", i), graph.add(ops::Neg{}, {own}));
       }
       return x;
     }},
}};

/// Processor seconds for each of the four steps.
std::array<double, 4> measure(const Context& context, const Kind& kind, int nodes) {
  std::clock_t last = std::clock();
  const auto lap = [&] {
    const std::clock_t now = std::clock();
    return static_cast<double>(now - std::exchange(last, now)) / CLOCKS_PER_SEC;
  };
  Graph graph;
  const Value x = graph.input("x", DType::f32, {"rows", 8});
  graph.output("y", kind.add(graph, x, context.zeros(DType::f32, {8, 8}), nodes));
  const double building = lap();
  const OpsRunner runner(context, graph);
  const double making = lap();
  // By name, and so not in the graph's order.
  TensorMap inputs;
  const Tensor zeros = context.zeros(DType::f32, {4, 8});
  for (const Port& port : graph.inputs()) {
    inputs[port.name] = port.name == "x" ? zeros : zeros.view({DType::f32, {4}});
  }
  const TensorList given = inputs;
  lap();
  static_cast<void>(runner.setup(given));
  const double setting_up = lap();
  static_cast<void>(runner.run(given));
  return {building, making, setting_up, lap()};
}

}  // namespace
}  // namespace runner

int main(int count, char** words) try {
  using namespace runner;
  const Context context({.device = Device::parse(count > 1 ? words[1] : "best")});
  std::cout << text("{:26}{:>23}{:>23}{:>23}{:>23}\n", "ms at 10,000 and 100,000", "graph",
                    "runner", "setup", "run");
  bool linear = true;
  for (const Kind& kind : kinds) {
    measure(context, kind, 100);
    const auto small = measure(context, kind, 10'000);
    const auto large = measure(context, kind, 100'000);
    std::cout << text("{:26}", kind.name);
    for (std::size_t step = 0; step < small.size(); ++step) {
      std::cout << text("{:9.1f}{:8.0f}{:5.0f}x", 1e3 * small.at(step), 1e3 * large.at(step),
                        large.at(step) / small.at(step));
      linear = linear && large.at(step) <= 35 * small.at(step);
    }
    std::cout << '\n' << std::flush;
  }
  return linear ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
