#include "runner/fixtures.h"
#include "runner/quantize.h"

// Conditions on sizes, and listing a graph's nodes.
namespace runner::test {
namespace {

using testing::ThrowsMessage;

auto refuses(const std::string& message) { return ThrowsMessage<Error>(testing::Eq(message)); }

Graph with_requirement(const Condition& condition, const std::string& message = "") {
  Graph graph("block");
  const Value x = graph.input("x", DType::f32, {"n", 4});
  const Value weight = graph.constant("w", Tensor::from<float>({1, 4}, {1, 2, 3, 4}));
  graph.require(condition, message);
  graph.output("y", graph.add(ops::Linear{}, {x, weight}, "layer"));
  return graph;
}

void set_up(const Graph& graph, std::int64_t n) {
  static_cast<void>(OpsRunner(Context({.device = Device::cpu()}), graph).setup_for({{"n", n}}));
}

TEST(Requirements, EachRelationHoldsWhereItShould) {
  for (const auto& [sign, wanted] : {std::pair("==", "010"),
                                     {"!=", "101"},
                                     {"<=", "110"},
                                     {">=", "011"},
                                     {"<", "100"},
                                     {">", "001"}}) {
    const Condition condition(text("n {} 2", sign));
    EXPECT_EQ(Condition(to_string(condition)), condition);
    std::string found;
    for (const int n : {1, 2, 3}) found += condition.holds({{"n", n}}) ? '1' : '0';
    EXPECT_EQ(found, wanted) << sign;
  }
  EXPECT_FALSE(Condition("8 % n == 0").holds({{"n", 0}}));
}

TEST(Requirements, AConditionIsOneComparison) {
  for (const char* source : {"", "n", "n = 2", "n =< 2", "1 < n < 8", "n <=", "== 2"}) {
    EXPECT_THROW(Condition{source}, Error) << source;
  }
  EXPECT_THAT([] { set_up(with_requirement("m < 3"), 1); },
              ThrowsMessage<Error>(testing::HasSubstr("'m'")));
}

TEST(Requirements, SetupGivesTheMessageAndTheSizes) {
  const Graph graph = with_requirement("n % 2 == 0", "rows come in pairs");
  set_up(graph, 4);
  EXPECT_THAT([&] { set_up(graph, 3); }, refuses("rows come in pairs, but the sizes are n=3"));
}

TEST(Requirements, ThoseOfACalleeSpeakOfItsOwnSizes) {
  Graph graph;
  const Value x = graph.input("x", DType::f32, {"n", 4});
  const Value twice = graph.add(ops::Concat{}, {x, x});
  graph.output("y", graph.call(with_requirement("n <= 8"), {twice}, "first")[0]);
  set_up(graph, 4);
  EXPECT_THAT([&] { set_up(graph, 5); },
              refuses("first: 'block' requires n <= 8, but the sizes are n=5"));
}

TEST(Requirements, SurviveSavingConvertingAndQuantising) {
  const Context context({.device = Device::cpu()});
  Graph graph = with_requirement("n > 1", "one row is too few");
  graph.require({"n", Condition::Relation::le, 9});
  const TempDir folder;
  save_graph(folder / "graph.json", graph);
  EXPECT_EQ(load_graph(context, folder / "graph.json", graph.constants()), graph);
  EXPECT_NE(with_requirement("n > 1"), with_requirement("n > 2"));
  for (const Graph& made :
       {load_graph(context, folder / "graph.json", graph.constants(), DType::f16),
        quantize_linears(context, graph, Quantization::int8)}) {
    EXPECT_EQ(made.requirements(), graph.requirements());
  }
}

TEST(Nodes, AreListedWithTheirOperandsAndCallees) {
  const Graph block = with_requirement("n > 1");
  Graph graph;
  const Value x = graph.input("x", DType::f32, {"n", 4});
  graph.call(block, {graph.add(ops::Clamp{}, {x, {}, 6}, "bounded")}, "first");

  std::vector<GraphNode> nodes = graph.nodes();
  ASSERT_EQ(nodes.size(), 2);
  EXPECT_EQ(nodes[0].name, "bounded");
  EXPECT_EQ(nodes[0].op, ops::Clamp{});
  EXPECT_EQ(std::get<Value>(nodes[0].inputs.at(0).held).name(), "x");
  EXPECT_FALSE(std::get<Value>(nodes[0].inputs.at(1).held));
  EXPECT_EQ(std::get<std::int64_t>(nodes[0].inputs.at(2).held), 6);
  EXPECT_EQ(nodes[1].outputs.at(0).shape(), (Dims{"n", 1}));

  Graph callee = nodes[1].callee.value_or(Graph());
  EXPECT_EQ(callee, block);
  EXPECT_THROW(callee.add(ops::Full{}, {}, "layer"), Error);
  callee.add(ops::Full{}, {});
  EXPECT_EQ(graph.nodes()[1].callee, block);
}

}  // namespace
}  // namespace runner::test
