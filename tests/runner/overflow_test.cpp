// What the overflow check finds in graphs of built-in ops, and what it lets pass.
#include <cmath>

#include "runner/fixtures.h"

namespace runner::test {
namespace {

using OverflowCheck = OnEachDevice;

TEST_P(OverflowCheck, CountsEveryTypeAndLayoutAndNamesBadInputs) {
  const Context context({.device = device(), .overflow = Overflow::stop});
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16, DType::f8e4m3}) {
    for (const std::int64_t count : {3, 4096, 70'001}) {
      Graph graph;
      const Value state = graph.state("s", dtype, {count});
      graph.add(ops::Copy{}, {state, graph.input("x", DType::f32, {count})}, "store");
      const OpsRunner runner(context, graph);
      for (const int stride : {1, 2}) {
        const Tensor s = context.empty({dtype, {count}, {stride}});
        Floats values(count, dtype == DType::f16 ? 65504 : 3e38F);
        EXPECT_NO_THROW(static_cast<void>(runner.run({floats(context, values)}, {s})));
        values[count / 2] = values[count - 1] = NAN;
        EXPECT_ERROR(runner.run({floats(context, values)}, {s}), Code::probe, "2 NaN and 0 Inf",
                     text("first at [{}]", count / 2), "among its inputs: 'x'");
      }
    }
  }
}

TEST_P(OverflowCheck, AnExplicitMaskIsExemptAndAFusedKernelListsItsOps) {
  const auto run = [&](bool fuse, float scale, float masked) {
    const Context context({.device = device(), .fuse = fuse, .overflow = Overflow::stop});
    Graph graph;
    Value x = graph.input("x", DType::f16, {4, 16});
    const Value mask =
        graph.add(ops::Cast{DType::f16}, {graph.input("mask", DType::f32, {16})}, "mask/cast");
    for (int i = 0; i < 12; ++i) {
      const std::string layer = text("layer.{}/", i);
      const Value scores =
          graph.add(ops::Mul{}, {graph.add(ops::Add{}, {x, mask}, layer + "mask"), 0.5});
      const Value weights = graph.add(ops::Add{}, {graph.add(ops::Softmax{}, {scores}), 1});
      const Value matrix = graph.constant(
          layer + "w", Tensor::from({16, 16}, Floats(256, i == 7 ? scale : 0.01F)).cpu(DType::f16));
      x = graph.add(ops::Add{}, {graph.add(ops::Linear{}, {weights, matrix}, layer + "product"), x},
                    layer + "sum");
    }
    graph.output("y", x);
    Floats values(16);
    values[15] = masked;
    return OpsRunner(context, graph)
        .run({random(context, DType::f16, {4, 16}, 1), floats(context, values)});
  };
  EXPECT_NO_THROW(run(true, 0.01F, -INFINITY));
  EXPECT_ERROR(run(false, -60'000, -INFINITY), Code::probe, ": layer.7/product (", "64 Inf");
  EXPECT_ERROR(run(true, 60'000, -INFINITY), Code::probe,
               device().is_cuda() ? "fused from layer.7/product, layer.7/sum" : "layer.7/product");
  EXPECT_ERROR(run(true, 0.01F, NAN), Code::probe, "mask/cast", "'mask'");
  EXPECT_ERROR(run(true, 0.01F, -1e9F), Code::probe, "mask/cast", "its inputs were finite");
}

TEST_P(OverflowCheck, SeesWhatAGemmStores) {
  const Context context({.device = device(), .overflow = Overflow::stop});
  // On a GPU, these take whole tiles, unaligned rows, a split K, and the kernel for few rows.
  for (const auto& [rows, in, out] : std::vector<std::array<std::int64_t, 3>>{
           {1100, 64, 256}, {1100, 64, 77}, {1030, 8192, 8}, {20, 512, 72}}) {
    Graph graph;
    const Value weight =
        graph.constant("w", Tensor::from({out, in}, Floats(out * in, 2)).cpu(DType::f16));
    const Value x = graph.input("x", DType::f16, {rows, in});
    graph.output("y",
                 graph.add(ops::Softmax{}, {graph.add(ops::Linear{}, {x, weight}, "product")}));
    const OpsRunner runner(context, graph);
    Floats values(rows * in);
    const auto run = [&, shape = Shape{rows, in}](float value) {
      values.back() = value;
      return runner.run({Tensor::from(shape, values).cpu(DType::f16)});
    };
    EXPECT_NO_THROW(run(1));
    EXPECT_ERROR(run(60'000), Code::probe, ": product (", text("0 NaN and {} Inf", out),
                 text("first at [{}, 0]", rows - 1), "its inputs were finite");
    EXPECT_NO_THROW(run(1));
  }
}

TEST_P(OverflowCheck, SeesWhatAConvolutionStores) {
  const Context context({.device = device(), .overflow = Overflow::stop});
  for (const std::int64_t channels : {3, 64}) {
    Graph graph;
    const Shape shape{4, channels, 96, 96};
    const Value weight = graph.constant(
        "w", Tensor::from({16, channels, 1, 1}, Floats(16 * channels, 2)).cpu(DType::f16));
    graph.output(
        "y", graph.add(ops::Conv2d{}, {graph.input("x", DType::f16, {4, channels, 96, 96}), weight},
                       "conv"));
    Floats values(4 * channels * 96 * 96);
    values.back() = 60'000;
    EXPECT_ERROR(OpsRunner(context, graph).run({Tensor::from(shape, values).cpu(DType::f16)}),
                 Code::probe, ": conv (", "0 NaN and 16 Inf", "first at [3, 0, 95, 95]");
  }
}

TEST_P(OverflowCheck, SeesWhatANormAndAttentionStore) {
  const Context context({.device = device(), .overflow = Overflow::stop});
  Floats values(3 * 100 * 64, 1);
  values.back() = 200;
  const Tensor x = Tensor::from({1, 3, 100, 64}, values).cpu(DType::f16);
  const auto run = [&](const Op& op, const Tensor& last, std::size_t copies) {
    Graph graph;
    std::vector<Operand> operands(copies, graph.input("x", DType::f16, {1, 3, 100, 64}));
    operands.emplace_back(graph.constant("last", last.cpu(DType::f16)));
    graph.output("y", graph.add(op, operands, "node"));
    return OpsRunner(context, graph).run({x});
  };
  EXPECT_ERROR(run(ops::RmsNorm{}, Tensor::from({64}, Floats(64, 10'000)), 1), Code::probe,
               ": node (", "0 NaN and 1 Inf", "first at [0, 2, 99, 63]");
  values.back() = NAN;
  EXPECT_ERROR(run(ops::Attention{}, Tensor::from({1, 3, 100, 64}, values), 2), Code::probe,
               ": node (", "100 NaN and 0 Inf", "'last'");
}

TEST(OverflowCheckOnGpu, SeesWhatTiledAttentionStores) {
  SKIP_WITHOUT_GPU();
  const Context context({.device = Device::cuda(),
                         .force = {{"attention", "cuda.attention_tiled"}},
                         .overflow = Overflow::stop});
  Floats values(3 * 100 * 64, 1);
  const Tensor x = Tensor::from({1, 3, 100, 64}, values).cpu(DType::f16);
  values.back() = NAN;
  Graph graph;
  const Value heads = graph.input("x", DType::f16, {1, 3, 100, 64});
  const Value last = graph.constant("last", Tensor::from({1, 3, 100, 64}, values).cpu(DType::f16));
  graph.output("y", graph.add(ops::Attention{}, {heads, heads, last}, "node"));
  EXPECT_ERROR(OpsRunner(context, graph).run({x}), Code::probe, ": node (", "100 NaN and 0 Inf");
}

TEST_P(OverflowCheck, SeesAValueThatALaterKernelOverwrites) {
  const Context context({.device = device(), .overflow = Overflow::stop});
  Graph graph;
  const Value x = graph.input("x", DType::f32, {4});
  const Value first = graph.add(ops::Copy{}, {graph.state("s", DType::f16, {4}), x}, "first");
  graph.output("y", graph.add(ops::Tanh{}, {first}));
  graph.add(ops::Copy{}, {first, graph.add(ops::Tanh{}, {x})}, "second");
  EXPECT_ERROR(OpsRunner(context, graph)
                   .run({floats(context, {0, 1e6F, 0, 0})}, {context.empty(DType::f16, {4})}),
               Code::probe, ": first (", "1 Inf, the first at [1]");
}

TEST_P(OverflowCheck, AMaskHidesNoOverflowBesideItAndMayBePlacedOrMoved) {
  const Context context({.device = device(), .overflow = Overflow::stop});
  Graph graph;
  const Value x = graph.input("x", DType::f16, {2});
  const Value placed = graph.add(ops::Full{{1}, -HUGE_VAL, DType::f16}, {});
  const Value mask =
      graph.add(ops::Sort{}, {graph.add(ops::Concat{}, {graph.add(ops::Slice{0, 1}, {x}), placed})},
                "", {"mask", ""})[0];
  graph.output("y", graph.add(ops::Add{}, {x, mask}, "masked"));
  const OpsRunner runner(context, graph);
  const auto run = [&](float value) {
    return runner.run({Tensor::from<float>({2}, {1, value}).cpu(DType::f16)});
  };
  EXPECT_NO_THROW(run(-1));
  EXPECT_ERROR(run(-60'000), Code::probe, ": masked (", "1 Inf, the first at [1]");
}

TEST_P(OverflowCheck, WatchesWhatEntersACacheAndNotItsUnusedSlots) {
  const Context context({.device = device(), .overflow = Overflow::stop});
  Graph graph;
  const Value key = graph.input("key", DType::f32, {1, 1, 1, 1});
  const auto caches = graph.add(
      ops::KvCacheWrite{},
      {graph.state("k", DType::f32, {1, 1, 2, 1}), graph.state("v", DType::f32, {1, 1, 2, 1}), key,
       key, graph.add(ops::Arange{0, 1}, {})},
      "store", {"", ""});
  graph.output("keys", caches[0]);
  const OpsRunner runner(context, graph);
  const auto cache = [&] {
    return context.to_device(Tensor::from<float>({1, 1, 2, 1}, {NAN, NAN}));
  };
  const auto run = [&](float value) {
    return runner.run({Tensor::from<float>({1, 1, 1, 1}, {value})}, {cache(), cache()});
  };
  EXPECT_NO_THROW(run(1));
  EXPECT_ERROR(run(NAN), Code::probe, ": store (", "'key'", "written into a state");
}

INSTANTIATE_ON_EACH_DEVICE(OverflowCheck);

}  // namespace
}  // namespace runner::test
