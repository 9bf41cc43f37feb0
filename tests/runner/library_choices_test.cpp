#include <cmath>

#include "runner/fixtures.h"

// Every choice that cuDNN and cuBLASLt offer keeps the promises that our own kernels keep.
namespace runner::test {
namespace {

struct Layer {
  Op op;
  Shape input;
  Shape weight;
  std::int64_t channels = 0;
  Op activation{};
};

Graph graph_of(const Layer& layer, DType dtype) {
  const Context host({.device = Device::cpu()});
  Graph graph;
  const Value y = graph.add(layer.op,
                            {graph.input("x", dtype, to_dims(layer.input)),
                             graph.constant("w", random(host, dtype, layer.weight, 1, 0.1F)),
                             graph.constant("b", random(host, dtype, {layer.channels}, 2))},
                            "layer");
  graph.output("y", layer.activation.name.empty() ? y : graph.add(layer.activation, {y}));
  return graph;
}

/// Calls `visit` with a runner that is forced to each candidate of the node "layer".
template <class Visitor>
void for_each_choice(const Graph& graph, const Visitor& visit) {
  const OpsRunner usual(Context({.device = Device::cuda()}), graph);
  const Plan plan = usual.setup_for({});
  const std::vector<std::string> paths = paths_of(plan);
  const auto node = static_cast<std::size_t>(std::ranges::find(paths, "layer") - paths.begin());
  for (const std::string& choice : usual.candidates(plan, node)) {
    SCOPED_TRACE(text("{} by {}", plan.kernels()[node].op, choice));
    visit(OpsRunner(Context({.device = Device::cuda(), .force = {{"layer", choice}}}), graph),
          choice);
  }
}

std::vector<bool> nans_of(const Tensor& tensor) {
  std::vector<bool> places;
  for (const float value : tensor.to_vector<float>()) places.push_back(std::isnan(value));
  return places;
}

TEST(LibraryChoices, EachGivesTheSameBitsOnEveryLaunch) {
  SKIP_WITHOUT_GPU();
  // Transposed convolutions and long sums are where a library would add with atomics.
  const std::vector<Layer> layers{
      {ops::ConvTranspose2d{}, {2, 37, 19, 23}, {37, 5, 3, 3}, 5},
      {ops::ConvTranspose2d{.stride = {2}, .groups = 2}, {3, 66, 17, 17}, {66, 3, 4, 4}, 6},
      {ops::Conv2d{}, {1, 1027, 5, 5}, {7, 1027, 3, 3}, 7},
      {ops::Linear{}, {70, 16384}, {24, 16384}, 24}};
  for (const DType dtype : {DType::f32, DType::f16}) {
    for (const Layer& layer : layers) {
      const Tensor x = random(Context({.device = Device::cuda()}), dtype, layer.input, 3);
      for_each_choice(graph_of(layer, dtype), [&](const OpsRunner& runner, const std::string&) {
        const std::string first = bits_of(runner.run({x})[0]);
        for (int i = 0; i < 4; ++i) EXPECT_TRUE(bits_of(runner.run({x})[0]) == first);
      });
    }
  }
}

TEST(LibraryChoices, AFusedReluKeepsANan) {
  SKIP_WITHOUT_GPU();
  const Context host({.device = Device::cpu()});
  const std::vector<Layer> layers{
      {ops::Linear{}, {300, 64}, {128, 64}, 128, ops::Relu{}},
      {ops::Conv2d{.padding = {1}}, {2, 32, 14, 14}, {32, 32, 3, 3}, 32, ops::Relu{}},
      {ops::Conv2d{.groups = 32}, {2, 32, 14, 14}, {32, 1, 3, 3}, 32, ops::Relu{}}};
  for (const DType dtype : {DType::f32, DType::f16}) {
    for (const Layer& layer : layers) {
      Floats values = random(host, DType::f32, layer.input, 3).to_vector<float>();
      values[1000] = NAN;
      const Tensor x = Tensor::from(layer.input, values).cpu(dtype);
      const Graph graph = graph_of(layer, dtype);
      const std::vector<bool> expected = nans_of(OpsRunner(host, graph).run({x})[0]);
      ASSERT_GT(std::ranges::count(expected, true), 0);
      for_each_choice(graph, [&](const OpsRunner& runner, const std::string& choice) {
        // These are never a first choice, and docs/reference/ops.md says that they spread a NaN.
        if (choice.find("FFT") != choice.npos || choice.find("WINOGRAD") != choice.npos) return;
        EXPECT_TRUE(nans_of(runner.run({x})[0]) == expected);
      });
    }
  }
}

}  // namespace
}  // namespace runner::test
