#include "runner/ops/vision.h"

#include "runner/choices.h"
#include "runner/fixtures.h"

namespace runner::test {
namespace {

std::vector<std::string> ops_of(const Plan& plan) {
  std::vector<std::string> names;
  for (const KernelNodeInfo& node : plan.kernels()) names.push_back(node.op.name);
  return names;
}

/// relu(batch_norm(conv2d(x)) + x), pooled, enlarged, joined with x and convolved again.
Graph network(DType dtype) {
  const Context host({.device = Device::cpu()});
  Graph graph("net");
  const Value x = graph.input("x", dtype, {"batch", 16, "height", "width"});
  const auto constant = [&](const std::string& name, const Shape& shape) {
    return graph.constant(name, random(host, dtype, shape, name.size(), 0.1F));
  };
  Value y = graph.add(ops::Conv2d{.padding = {1}}, {x, constant("weight", {16, 16, 3, 3})}, "conv");
  const Value variance = graph.add(ops::Exp{}, {constant("log_variance", {16})});
  y = graph.add(ops::BatchNorm{}, {y, constant("mean", {16}), variance}, "norm");
  y = graph.add(ops::Relu{}, {graph.add(ops::Add{}, {y, x}, "sum")}, "act");
  y = graph.add(ops::AvgPool2d{.kernel_size = {2}, .ceil_mode = true}, {y}, "pool");
  y = graph.add(ops::Interpolate{.size = Dims{x.dim(2), x.dim(3)}}, {y}, "enlarge");
  y = graph.add(ops::GroupNorm{4}, {graph.add(ops::Concat{1}, {y, x}, "join")}, "groups");
  y = graph.add(ops::Pad{{1, 1, 1, 1}, "reflect"}, {y}, "pad");
  y = graph.add(ops::Conv2d{}, {y, constant("last", {8, 32, 3, 3})}, "head");
  graph.output("y", graph.add(ops::AdaptiveMaxPool2d{{1}}, {y}, "peak"));
  return graph;
}

Tensor images(const Context& context, DType dtype, std::int64_t height, std::int64_t width) {
  const TensorDesc desc(dtype, {2, 16, height, width}, {16 * height * width, 1, 16 * width, 16});
  return random(context, dtype, {desc.numel()}, 7).view(desc);
}

using Vision = OnEachDevice;
INSTANTIATE_ON_EACH_DEVICE(Vision);

TEST_P(Vision, TheNormIsFoldedAndNoLayoutChangesWithinARun) {
  const Context context({.device = device()});
  const OpsRunner runner(context, network(DType::f16));
  std::vector<std::string> expected{"fused_conv"};
  if (!device().is_cuda()) expected = {"conv2d", "add", "relu"};
  expected.insert(expected.end(), {"avg_pool2d", "interpolate", "concat", "group_norm", "pad",
                                   "conv2d", "adaptive_max_pool2d"});
  const Plan plan = runner.setup({images(context, DType::f16, 9, 12)});
  EXPECT_EQ(ops_of(plan), expected);
  EXPECT_EQ(paths_of(plan)[0], "conv");
  for (const KernelNodeInfo& node : plan.kernels()) {
    EXPECT_EQ(node.outputs[0].strides[1], 1) << node.path;
  }
}

TEST_P(Vision, FusionKeepsTheValuesAtAnySizeAndUnderTheProbes) {
  const Context plain({.device = Device::cpu(), .fuse = false});
  const Context probed(
      {.device = device(), .overflow = Overflow::stop, .verify = true, .guard = true});
  for (const DType dtype : {DType::f32, DType::f16}) {
    const OpsRunner reference(plain, network(dtype));
    const OpsRunner runner(probed, network(dtype));
    for (const auto& [height, width] : {std::pair{2, 2}, {7, 10}}) {
      EXPECT_LT(relative_error(runner.run({images(probed, dtype, height, width)})[0],
                               reference.run({images(plain, dtype, height, width)})[0]),
                dtype == DType::f32 ? 1e-5 : 4e-3);
    }
  }
}

TEST(VisionShapes, SizesMayBeExpressions) {
  Graph graph;
  const Value x = graph.input("x", DType::f32, {1, 1, "height", "width"});
  const auto shape_at = [&](const Op& op, std::int64_t height, std::int64_t width) {
    return to_shape(graph.add(op, {x}).shape(), {{"height", height}, {"width", width}});
  };
  EXPECT_EQ(shape_at(ops::Interpolate{.scale_factor = 0.7}, 10, 13), (Shape{1, 1, 7, 9}));
  EXPECT_EQ(shape_at(ops::Interpolate{.scale_factor = 1.41421356237}, 100, 7),
            (Shape{1, 1, 141, 9}));
  EXPECT_EQ(shape_at(ops::MaxPool2d{{2}, {2}, {1}, {1}, true}, 5, 6), (Shape{1, 1, 3, 4}));
  EXPECT_EQ(shape_at(ops::AvgPool2d{{"height", 1}}, 5, 6), (Shape{1, 1, 1, 6}));
  EXPECT_EQ(shape_at(ops::Pad{{0, "(8 - width % 8) % 8"}}, 5, 13), (Shape{1, 1, 5, 16}));
}

TEST(VisionShapes, BadCasesAreRefusedByRule) {
  const Context context({.device = Device::cpu()});
  const auto set_up = [&](const Op& op, const std::vector<Dims>& others) {
    Graph graph;
    std::vector<Operand> operands{graph.input("x", DType::f32, {1, 6, "size", 4})};
    for (const Dims& shape : others) {
      operands.emplace_back(graph.input(text("w{}", operands.size()), DType::f32, shape));
    }
    graph.output("y", graph.add(op, operands, "node"));
    return OpsRunner(context, graph).setup_for({{"size", 2}});
  };
  const auto expect = [&](const Op& op, const std::vector<Dims>& others, Code code,
                          const char* words) {
    EXPECT_ERROR(set_up(op, others), code, "node", words);
  };
  expect(ops::Conv2d{}, {{4, 6, 3, 3}}, Code::shape, "axis 2 is too small");
  expect(ops::Conv2d{}, {{4, 5, 1, 1}}, Code::shape, "input channels");
  expect(ops::Conv2d{}, {{4, 6, 1, 1}, {3}}, Code::shape, "output channels");
  expect(ops::Conv2d{.groups = 3}, {{4, 2, 1, 1}}, Code::shape, "3 groups");
  expect(ops::Conv2d{{0}}, {{4, 6, 1, 1}}, Code::graph, "stride must be from 1");
  expect(ops::Conv2d{{1, 1, 1}}, {{4, 6, 1, 1}}, Code::graph, "one value or two");
  expect(ops::ConvTranspose2d{{2}, {0}, {2}}, {{6, 1, 1, 1}}, Code::graph, "output_padding");
  expect(ops::BatchNorm{}, {{6}, {5}}, Code::shape, "channels");
  expect(ops::GroupNorm{4}, {}, Code::shape, "4 groups");
  expect(ops::MaxPool2d{}, {}, Code::graph, "kernel_size");
  expect(ops::MaxPool2d{{3}}, {}, Code::shape, "too small for the window");
  expect(ops::AvgPool2d{{2}, {}, {2}}, {}, Code::graph, "at most half");
  expect(ops::Interpolate{}, {}, Code::graph, "either size or scale_factor");
  expect(ops::Interpolate{{}, 0.25}, {}, Code::shape, "nothing would be left");
  expect(ops::Interpolate{{}, 2, "area"}, {}, Code::graph, "bicubic");
  expect(ops::Pad{{0, 0, 2, 0}, "reflect"}, {}, Code::shape, "too small to reflect");
  expect(ops::Pad{{5, 0}, "circular"}, {}, Code::shape, "circular");
  expect(ops::Pad{{-3, -2}}, {}, Code::shape, "too small to cut");
}

TEST(VisionChoices, AClassicAlgorithmCanBeForcedOnAFusedNodeOrIsRefusedWithThoseThatWork) {
  SKIP_WITHOUT_GPU();
  if (!RUNNER_WITH_CUDNN) GTEST_SKIP() << "needs cuDNN";
  const auto plan_under = [](const std::string& choice) {
    const Context context({.device = Device::cuda(), .force = {{"conv2d", choice}}});
    return OpsRunner(context, network(DType::f16)).setup({images(context, DType::f16, 9, 12)});
  };
  const Plan plan = plan_under("WINOGRAD_NONFUSED");
  EXPECT_EQ(plan.kernels()[0].op.name, "fused_conv");
  EXPECT_EQ(plan.kernels()[0].choice, "WINOGRAD_NONFUSED");
  // cuDNN names this one, but has never had it.
  EXPECT_ERROR(plan_under("DIRECT"), Code::unsupported, "conv", "DIRECT", "IMPLICIT_GEMM");

  const std::vector<MeasuredChoice> choices = measure_choices(plan, 0);
  EXPECT_GT(choices.size(), 8);
  for (const MeasuredChoice& choice : choices) {
    EXPECT_GT(choice.milliseconds, 0) << choice.name;
    EXPECT_LT(choice.error, 2e-3) << choice.name;
  }
  EXPECT_EQ(time_choices(plan, 0).size(), choices.size());
}

}  // namespace
}  // namespace runner::test
