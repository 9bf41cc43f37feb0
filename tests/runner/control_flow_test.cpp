#include <thread>

#include "runner/fixtures.h"

namespace runner::test {
namespace {

using ControlFlow = OnEachDevice;
using enum DType;

Tensor integer(const Context& context, std::int64_t value) {
  return context.to_device(Tensor::from<std::int64_t>({}, {value}));
}

Floats values(const Tensor& tensor) { return tensor.to_vector<float>(); }

/// x [n] through one op, with these further operands.
Graph branch(const Op& op, std::vector<Operand> more = {}) {
  Graph graph(op.name);
  more.insert(more.begin(), graph.input("x", f32, {"n"}));
  graph.output("y", graph.add(op, more, "step"));
  return graph;
}

/// The `count` largest values of x, doubled.
Graph largest() {
  Graph graph("largest");
  const Value x = graph.input("x", f32, {"n"});
  graph.add(ops::ReadSizes{{"k"}}, {graph.input("count", i64, {})}, "read");
  const Value top = graph.add(ops::Topk{"k"}, {x}, "top", {"values", "places"})[0];
  graph.output("y", graph.add(ops::Mul{}, {top, 2}, "double"));
  return graph;
}

/// Negates x if its sum is negative, and otherwise drops its first element.
Graph either() {
  Graph graph("either");
  const Value x = graph.input("x", f32, {"n"});
  const Value is_negative = graph.add(ops::Lt{}, {graph.add(ops::Sum{}, {x}), 0});
  const Value chosen = graph.nest(ops::If{}, {branch(ops::Neg{}), branch(ops::Slice{0, 1})},
                                  {is_negative, x}, "if")[0];
  graph.output("y", graph.add(ops::Add{}, {chosen, 0.5}));
  return graph;
}

/// Doubles x until its sum reaches 100. Gives x, and each step's number and sum.
Graph doubling(const std::optional<Dim>& trips = {}) {
  Graph body("body");
  const Value step = body.input("step", i64, {});
  static_cast<void>(body.input("goes_on", boolean, {}));
  const Value doubled = body.add(ops::Mul{}, {body.input("x", f32, {"n"}), 2});
  const Value sum = body.add(ops::Sum{}, {doubled});
  body.output("goes_further", body.add(ops::Lt{}, {sum, 100}));
  body.output("doubled", doubled);
  body.output("number", step);
  body.output("sum", sum);

  Graph graph("doubling");
  const Value x = graph.input("x", f32, {"n"});
  const Value starts = graph.add(ops::Lt{}, {graph.add(ops::Sum{}, {x}), 100});
  const auto results = graph.nest(ops::Loop{2, trips, true}, {body}, {starts, x}, "loop");
  graph.output("y", results[1]);
  graph.output("steps", results[2]);
  graph.output("sums", results[3]);
  return graph;
}

TEST_P(ControlFlow, ASizeIsReadFromATensor) {
  const Context context({.device = device()});
  const OpsRunner runner(context, largest());
  const Tensor x = floats(context, {1, 4, 2, 3});
  EXPECT_THAT(values(runner.run({x, integer(context, 3)})[0]), ElementsAre(8, 6, 4));
  EXPECT_THAT(values(runner.run({x, integer(context, 0)})[0]), ElementsAre());
  EXPECT_ERROR(runner.run({x, integer(context, -1)}), Code::data, "read", "-1");
  EXPECT_ERROR(runner.run({x, integer(context, 5)}), Code::shape, "top");
  EXPECT_THAT(values(runner.run({x, integer(context, 1)})[0]), ElementsAre(8));
}

TEST_P(ControlFlow, SetupNamesTheNodeThatReadsData) {
  const Context context({.device = device()});
  const OpsRunner runner(context, largest());
  EXPECT_TRUE(runner.depends_on_data());
  EXPECT_ERROR(runner.setup({floats(context, {1}), integer(context, 1)}), Code::unsupported, "read",
               "run");
}

TEST_P(ControlFlow, BranchesMayGiveDifferentSizes) {
  const Context context({.device = device()});
  const OpsRunner runner(context, either());
  const Tensor kept = runner.run({floats(context, {1, -4, 2})})[0];
  EXPECT_THAT(values(runner.run({floats(context, {1, 4, 2})})[0]), ElementsAre(4.5, 2.5));
  EXPECT_THAT(values(kept), ElementsAre(-0.5, 4.5, -1.5));
}

TEST_P(ControlFlow, ABranchOnSizesHasOnePlanForEachShape) {
  const Context context({.device = device()});
  Graph graph;
  const Value x = graph.input("x", f32, {"tokens"});
  graph.output("y", graph.nest(ops::If{"tokens > 1"}, {branch(ops::Neg{}), branch(ops::Mul{}, {3})},
                               {x}, "if")[0]);
  const OpsRunner runner(context, graph);
  EXPECT_FALSE(runner.depends_on_data());
  for (const auto& [given, wanted] : {std::pair<Floats, Floats>{{1, 2}, {-1, -2}}, {{5}, {15}}}) {
    const Tensor input = floats(context, given);
    const Plan plan = runner.setup({input});
    const Bindings bindings = bindings_for(runner, plan, {input});
    runner.execute(plan, bindings);
    EXPECT_EQ(values(bindings.outputs[0]), wanted);
    EXPECT_THAT(paths_of(plan), ElementsAre("if/step"));
  }
}

TEST_P(ControlFlow, ALoopCarriesAndStacks) {
  const Context context({.device = device()});
  const OpsRunner runner(context, doubling());
  const TensorList results = runner.run({floats(context, {4, 6})});
  EXPECT_THAT(values(results[0]), ElementsAre(64, 96));
  EXPECT_THAT(values(results[1]), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(values(results[2]), ElementsAre(20, 40, 80, 160));
  const TensorList none = runner.run({floats(context, {100})});
  EXPECT_THAT(values(none[0]), ElementsAre(100));
  EXPECT_EQ(none[2].shape(), Shape{0});
  EXPECT_THAT(values(OpsRunner(context, doubling("n")).run({floats(context, {4, 6})})[2]),
              ElementsAre(20, 40));
}

TEST_P(ControlFlow, ACarriedValueMayGrow) {
  const Context context({.device = device()});
  Graph body("body");
  const Value step = body.add(ops::Cast{f32}, {body.input("step", i64, {})});
  body.output("longer", body.add(ops::Concat{0}, {body.input("list", f32, {"length"}),
                                                  body.add(ops::Reshape{{1}}, {step})}));
  Graph graph;
  graph.output("y", graph.nest(ops::Loop{1, 3}, {body}, {graph.input("x", f32, {"n"})})[0]);
  EXPECT_THAT(values(OpsRunner(context, graph).run({floats(context, {7})})[0]),
              ElementsAre(7, 0, 1, 2));
}

TEST_P(ControlFlow, ABranchKeepsTheVersionOfAStateThatItWasGiven) {
  const Context context({.device = device()});
  Graph same("same");
  same.output("y", same.input("x", f32, {"n"}));
  Graph graph;
  const Value state = graph.state("s", f32, {2});
  const Value is_positive = graph.add(ops::Gt{}, {graph.add(ops::Sum{}, {state}), 0});
  const Value old = graph.nest(ops::If{}, {same, branch(ops::Neg{})}, {is_positive, state})[0];
  const Value fresh = graph.add(ops::Copy{}, {state, graph.add(ops::Mul{}, {old, -2})});
  graph.output("y", graph.add(ops::Add{}, {old, fresh}));
  const OpsRunner runner(context, graph);
  const Tensor s = floats(context, {1, 2});
  EXPECT_THAT(values(runner.run({}, {s})[0]), ElementsAre(-1, -2));
  EXPECT_THAT(values(runner.run({}, {s})[0]), ElementsAre(-2, -4));
  EXPECT_THAT(values(s), ElementsAre(-4, -8));
}

TEST_P(ControlFlow, AFaultInABodyNamesItsNodeAndLeavesTheRunnerUsable) {
  const Context context({.device = device()});
  Graph body("body");
  const Value step = body.add(ops::Reshape{{1}}, {body.input("step", i64, {})});
  body.output("y", body.add(ops::Gather{0}, {body.input("x", f32, {"n"}), step}, "pick"));
  Graph graph;
  graph.output("y", graph.nest(ops::Loop{0, 3}, {body}, {graph.input("x", f32, {"n"})}, "loop")[0]);
  const OpsRunner runner(context, graph);
  EXPECT_ERROR(runner.run({floats(context, {5, 6})}), Code::data, "loop/pick");
  EXPECT_THAT(values(runner.run({floats(context, {5, 6, 7})})[0]), ElementsAre(5, 6, 7));
}

TEST_P(ControlFlow, ThreadsShareARunner) {
  const Context context({.device = device()});
  const OpsRunner runner(context, doubling());
  std::vector<std::jthread> threads;
  for (const float start : {1.F, 13.F, 30.F}) {
    threads.emplace_back([&, start, x = floats(context, {start})] {
      float wanted = start;
      while (wanted < 100) wanted *= 2;
      for (int i = 0; i < 5; ++i) EXPECT_THAT(values(runner.run({x})[0]), ElementsAre(wanted));
    });
  }
}

TEST_P(ControlFlow, BodiesSurviveAFileAndMixedPrecision) {
  const Context context({.device = device()});
  for (const Graph& graph : {doubling(), either()}) {
    const Tensor x = floats(context, {4, 6, 1});
    const Floats wanted = values(OpsRunner(context, graph).run({x})[0]);
    const std::string json = graph_to_json(graph);
    const Graph read = graph_from_json(context, json);
    EXPECT_TRUE(read == graph);
    EXPECT_EQ(values(OpsRunner(context, read).run({x})[0]), wanted);
    const Graph narrow = graph_from_json(context, json, TensorMap{}, f16);
    EXPECT_EQ(values(OpsRunner(context, narrow).run({x.cpu(f16)})[0]), wanted);
  }
}

TEST_P(ControlFlow, AMaskThatCrossesABranchStaysFiniteInMixedPrecision) {
  const Context context({.device = device()});
  for (const bool is_made_inside : {false, true}) {
    Graph graph;
    const Value x = graph.input("x", f32, {2});
    const Graph body = is_made_inside ? branch(ops::Add{}, {-1e9}) : branch(ops::Softmax{});
    const Value given = is_made_inside ? x : graph.add(ops::Add{}, {x, -1e9});
    const Value result =
        graph.nest(ops::If{}, {body, body}, {graph.input("c", boolean, {}), given})[0];
    graph.output("y", is_made_inside ? graph.add(ops::Softmax{}, {result}) : result);
    const OpsRunner runner(context,
                           graph_from_json(context, graph_to_json(graph), TensorMap{}, f16));
    const Tensor flag = integer(context, 1).cpu(boolean);
    EXPECT_THAT(values(runner.run({floats(context, {0, 0}).cpu(f16), flag})[0]),
                ElementsAre(0.5, 0.5));
  }
}

TEST_P(ControlFlow, GraphsThatDoNotFitAreRefused) {
  const Context context({.device = device()});
  const auto make = [&](const Op& op, const std::vector<Graph>& bodies, DType first) {
    Graph graph;
    graph.output("y",
                 graph.nest(op, bodies, {graph.input("c", first, {}), graph.input("x", f32, {2})},
                            "node")[0]);
    return OpsRunner(context, graph);
  };
  const Graph neg = branch(ops::Neg{});
  EXPECT_ERROR(make(ops::If{}, {neg, neg}, i64), Code::dtype, "node", "one bool");
  EXPECT_ERROR(make(ops::If{}, {neg, branch(ops::Sum{})}, boolean), Code::shape, "node",
               "result 0");
  EXPECT_ERROR(make(ops::If{}, {neg}, boolean), Code::graph, "graphs");
  EXPECT_ERROR(make(ops::Loop{1}, {neg}, boolean), Code::graph, "node", "trips");
}

INSTANTIATE_ON_EACH_DEVICE(ControlFlow);

}  // namespace
}  // namespace runner::test
