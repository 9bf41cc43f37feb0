#include "runner/fixtures.h"
#include "src/context/registry.h"

// Graph files that are loaded in another type. tests/python/test_precision.py has the numerics of
// exported modules.
namespace runner::test {
namespace {

using enum DType;

class Precision : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (!IsSkipped()) context = Context({.device = device()});
  }

  [[nodiscard]] Graph as(DType dtype) const {
    return graph_from_json(context, graph_to_json(graph), graph.constants(), dtype);
  }
  [[nodiscard]] Floats run(const Graph& converted, const Floats& x) const {
    const Tensor input = floats(context, x).cpu(converted.inputs()[0].type.dtype);
    return OpsRunner(context, converted).run({input})[0].to_vector<float>();
  }

  /// x / sqrt(sum(x^2)) in this type, as a graph to call.
  static Graph normalize(DType dtype) {
    Graph callee("normalize");
    const Value x = callee.input("x", dtype, {"n"});
    const Value squares = callee.add(ops::Sum{}, {callee.add(ops::Mul{}, {x, x}, "square")});
    callee.output("y", callee.add(ops::Div{}, {x, callee.add(ops::Sqrt{}, {squares})}, "divide"));
    return callee;
  }

  Context context{{.device = Device::cpu()}};
  Graph graph;
};
INSTANTIATE_ON_EACH_DEVICE(Precision);

// An op whose definition forgets its traits would always run in 16 bits.
TEST(PrecisionTraits, LeaveOnlyTheseOpsOpaque) {
  const Registry registry;
  std::vector<std::string> opaque;
  for (const auto& [name, entry] : registry.entries()) {
    if (!entry.is_private && entry.traits.role == Role::opaque) opaque.push_back(name);
  }
  EXPECT_THAT(opaque, testing::ElementsAre("attention", "copy_", "dequantize", "expert_linear",
                                           "grid_sample", "gru", "if", "kv_cache_write", "loop",
                                           "lstm", "paged_attention", "paged_kv_write", "quantize",
                                           "ragged_attention", "read_sizes", "rnn", "roi_align",
                                           "sample", "scaled_linear"));
}

TEST_P(Precision, ReachesIntoCallsAndKeepsTheirPaths) {
  const Value x = graph.input("x", f32, {2});
  const Graph callee = normalize(f32);
  const Value first = graph.call(callee, {x}, "first")[0];
  const Value second = graph.call(callee, {x}, "second")[0];
  const Value huge = graph.add(ops::Mul{}, {graph.add(ops::Add{}, {first, second}), 1e9});
  graph.output("y", graph.call(callee, {huge}, "third")[0]);
  const Graph half = as(f16);
  EXPECT_THAT(run(half, {300, 400}), testing::Pointwise(testing::FloatNear(5e-4), {0.6F, 0.8F}));
  EXPECT_EQ(half.outputs()[0].type.dtype, f16);

  // The third call takes f32, and so needs a graph of its own; the other two share theirs.
  const std::string json = graph_to_json(half);
  EXPECT_THAT(json, HasSubstr("normalize#2"));
  EXPECT_THAT(json, testing::Not(HasSubstr("normalize#3")));
  EXPECT_TRUE(graph_from_json(context, json) == half);
  const Context unfused({.device = device(), .fuse = false});
  EXPECT_THAT(paths_of(OpsRunner(unfused, half).setup_for({})),
              testing::IsSupersetOf({"first/square", "second/divide", "third/divide"}));
}

TEST_P(Precision, WidensWhatBf16HeldAndF16CannotHold) {
  graph = normalize(bf16);
  EXPECT_THAT(run(as(f16), {300, 400}), testing::Pointwise(testing::FloatNear(5e-4), {0.6F, 0.8F}));
}

TEST_P(Precision, KeepsTheF32PartsOfA16BitGraph) {
  const Value wide = graph.add(ops::Cast{f32}, {graph.input("x", f16, {1})});
  const Value sum = graph.add(ops::Add{}, {wide, 8});
  graph.output("y", graph.add(ops::Cast{f16}, {graph.add(ops::Sub{}, {sum, 8})}));
  for (const DType dtype : {f16, bf16, f32}) {
    EXPECT_THAT(run(as(dtype), {0x1p-12}), ElementsAre(0x1p-12)) << to_string(dtype);
  }
}

TEST_P(Precision, NarrowsWeightsOnceAndKeepsFrequenciesInF32) {
  const Value x = graph.input("x", f32, {16});
  const Tensor matrix = random(context, f32, {16, 16}, 1);
  const Value h = graph.add(ops::Linear{}, {x, graph.constant("first", matrix)});
  const Value g = graph.add(ops::Linear{}, {h, graph.constant("second", matrix)});
  const Value rates = graph.constant("rates", random(context, f32, {16}, 2));
  graph.output("y", graph.add(ops::Sin{}, {graph.add(ops::Mul{}, {g, rates})}));
  const TensorMap constants = as(bf16).constants();
  EXPECT_EQ(constants.at("first").dtype(), bf16);
  EXPECT_EQ(constants.at("first").data(), constants.at("second").data());
  EXPECT_EQ(constants.at("rates").dtype(), f32);
}

TEST_P(Precision, ALinearWithLargeWeightsAddsToAResidualInF32) {
  const Value x = graph.input("x", f32, {16});
  const Value weight = graph.constant("weight", random(context, f32, {16, 16}, 1, 20));
  const Value bias = graph.constant("bias", random(context, f32, {16}, 2, 1e4));
  const Value sum = graph.add(ops::Add{}, {x, graph.add(ops::Linear{}, {x, weight, bias})});
  graph.output("y", graph.add(ops::RmsNorm{}, {sum}));
  const Floats large(16, 4096);
  const Graph half = as(f16);
  EXPECT_EQ(half.constants().at("weight").dtype(), f16);
  EXPECT_LT(relative_error(floats(context, run(half, large)), floats(context, run(graph, large))),
            2e-3);
}

TEST_P(Precision, StatesGetTheTypeAndQuotientsOfIntegersKeepF32) {
  const Value total = graph.state("total", f32, {1});
  const Value count = graph.input("count", i64, {1});
  const Value share = graph.add(ops::Div{}, {count, 100000});
  graph.add(ops::Copy{}, {total, graph.add(ops::Add{}, {total, share})});
  graph.output("share", share);
  const Graph half = as(f16);
  EXPECT_EQ(half.states()[0].type.dtype, f16);
  const Tensor state = context.zeros(f16, {1});
  const auto results =
      OpsRunner(context, half).run({Tensor::from<std::int64_t>({1}, {250001})}, {state});
  EXPECT_THAT(results[0].to_vector<float>(), ElementsAre(2.50001F));
  EXPECT_THAT(state.to_vector<float>(), ElementsAre(2.5));
}

TEST_P(Precision, AQuotientOfIntegersMayMeetAWeight) {
  const Value share = graph.add(ops::Div{}, {graph.input("x", i32, {2}), 4});
  const Value weight = graph.constant("weight", Tensor::from<float>({1, 2}, {1, 2}));
  graph.output("y", graph.add(ops::Linear{}, {share, weight}));
  const Graph half = as(f16);
  EXPECT_EQ(half.outputs()[0].type.dtype, f16);
  EXPECT_THAT(run(half, {2, 6}), ElementsAre(3.5));
}

TEST_P(Precision, QuantisedWeightsKeepTheirScales) {
  const Value weight = graph.constant("weight", random(context, f32, {16, 32}, 1));
  const Value rows = graph.add(ops::Reshape{{130, 32}}, {graph.input("x", f32, {130 * 32})});
  graph.output("y", graph.add(ops::Linear{}, {rows, weight}));
  const Graph plain = graph;
  // So many rows are rounded to fp8 in f16 too, if the GPU can. That leaves these values as they
  // are.
  constexpr std::array exact{7.F, -0.5F, 1.25F, 3.F, -2.F, 0.1875F, -6.F};
  Floats x(std::size_t{130} * 32);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = exact.at(i % exact.size());
  for (const Quantization format : {Quantization::int8, Quantization::int4, Quantization::fp8}) {
    graph = quantize_linears(context, plain, format);
    EXPECT_LT(relative_error(floats(context, run(as(f16), x)), floats(context, run(graph, x))),
              5e-3);
  }
}

TEST_P(Precision, AnOverflowBesideAMaskStaysInfinite) {
  const Value x = graph.input("x", f32, {3});
  const Value mask = graph.constant("mask", Tensor::from<float>({3}, {-0x1.fffffep127F, 0, 0}));
  graph.output("y", graph.add(ops::Add{}, {graph.add(ops::Mul{}, {x, x}), mask}));
  EXPECT_THAT(run(as(f16), {1, 300, 2}), ElementsAre(-65504, INFINITY, 4));
}

TEST_P(Precision, ANameOfTheUsersIsNotTakenForACast) {
  const Value x = graph.input("x", f32, {1});
  graph.output("y", graph.add(ops::Sqrt{}, {graph.add(ops::Mul{}, {x, x}, "x:f32")}));
  EXPECT_THAT(run(as(f16), {300}), ElementsAre(300));
}

}  // namespace
}  // namespace runner::test
