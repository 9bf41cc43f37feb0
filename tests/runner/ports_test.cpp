#include <random>

#include "runner/fixtures.h"

namespace runner::test {
namespace {

/// Output i is the negation of input i.
Graph negations(std::size_t count, std::int64_t size) {
  Graph graph;
  for (std::size_t i = 0; i < count; ++i) {
    graph.output(text("y{}", i),
                 graph.add(ops::Neg{}, {graph.input(text("x{}", i), DType::f32, {size})}));
  }
  return graph;
}

TEST(Ports, ManyAreFoundByNameInAnyOrder) {
  constexpr std::size_t count = 2000;
  TensorMap inputs;
  for (std::size_t i = 0; i < count; ++i) {
    inputs[text("x{}", i)] = Tensor::from<float>({1}, {static_cast<float>(i)});
  }
  const TensorList outputs =
      OpsRunner(Context({.device = Device::cpu()}), negations(count, 1)).run(inputs);
  for (std::size_t i = 0; i < count; ++i) {
    ASSERT_EQ(outputs[i].to_vector<float>()[0], -static_cast<float>(i));
  }
}

TEST(Ports, JustTheOverlapsThatAComparisonOfAllPairsFindsAreRefused) {
  constexpr std::size_t count = 3;
  constexpr std::int64_t size = 2;
  const OpsRunner runner(Context({.device = Device::cpu()}), negations(count, size));
  const Tensor memory = Tensor::host(DType::f32, {64});
  std::mt19937 random_bits(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  int refused = 0;
  constexpr int trials = 2000;
  for (int trial = 0; trial < trials; ++trial) {
    std::vector<Tensor> tensors;
    while (tensors.size() < 2 * count) {
      const auto stride = static_cast<std::int64_t>(1 + random_bits() % 2 * (random_bits() % 20));
      tensors.push_back(memory.view({DType::f32, {size}, {stride}}, 4 * (random_bits() % 40)));
    }
    bool overlap = false;
    for (std::size_t i = count; i < tensors.size(); ++i) {
      for (std::size_t j = 0; j < i; ++j) {
        const auto* a = static_cast<const char*>(tensors[i].data());
        const auto* b = static_cast<const char*>(tensors[j].data());
        const bool gaps = tensors[i].strides()[0] > 1 && tensors[j].strides()[0] > 1;
        overlap |= gaps ? a == b : a < b + tensors[j].bytes() && b < a + tensors[i].bytes();
      }
    }
    const TensorList inputs(std::vector(tensors.begin(), tensors.begin() + count));
    const TensorList outputs(std::vector(tensors.begin() + count, tensors.end()));
    const Plan plan = runner.setup(inputs, {}, outputs);
    const Bindings bindings{inputs, {}, outputs, runner.context().allocate(plan.workspace_bytes())};
    ASSERT_EQ(static_cast<bool>(throws([&] { static_cast<void>(plan.bind(bindings)); },
                                       Code::argument, {"overlaps"})),
              overlap);
    refused += overlap ? 1 : 0;
  }
  EXPECT_GT(refused, trials / 10);
  EXPECT_LT(refused, trials * 9 / 10);
}

}  // namespace
}  // namespace runner::test
