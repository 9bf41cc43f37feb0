#include <set>

#include "runner/fixtures.h"

// Constant folding, and the constants that a kernel has repacked.
namespace runner::test {
namespace {

using enum DType;

class Constants : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (IsSkipped()) return;
    ledger = std::make_shared<TestAllocator>(device());
    context = Context({.device = device(), .allocator = ledger});
  }

  Value constant(const Shape& shape, const Floats& values) {
    return graph.constant(text("c{}", constants++), Tensor::from(shape, values));
  }
  /// Outputs `value` plus an input, in a node named "use".
  void use(const Value& value) {
    graph.output("y", graph.add(ops::Add{}, {graph.input("x", f32, {1}), value}, "use"));
  }
  [[nodiscard]] Floats result() const {
    return OpsRunner(context, graph).run({Tensor::from<float>({1}, {0})})[0].to_vector<float>();
  }
  [[nodiscard]] std::vector<std::string> paths() const {
    return paths_of(OpsRunner(context, graph).setup_for({}));
  }

  std::shared_ptr<TestAllocator> ledger;
  Context context{{.device = Device::cpu()}};
  Graph graph;
  int constants = 0;
};

TEST_P(Constants, AreFoldedThroughViewsAndSeveralOutputs) {
  const Value turned = graph.add(ops::Transpose{}, {constant({2, 3}, {5, 1, 3, 2, 6, 4})});
  const auto sorted = graph.add(ops::Sort{.dim = 0}, {turned}, "sort", {"values", "places"});
  const Value tens = graph.add(ops::Mul{}, {sorted[0], 10});
  const Value steps = graph.add(ops::Arange{.end = 2, .dtype = f32}, {});
  const Value sum = graph.add(ops::Add{100}, {graph.add(ops::Add{}, {tens, sorted[1]}), steps});
  use(graph.add(ops::Slice{0, 1}, {sum}));
  EXPECT_THAT(paths(), ElementsAre("use"));
  EXPECT_THAT(result(), ElementsAre(32, 142, 50, 161));
  context = Context({.device = device(), .fuse = false});
  EXPECT_EQ(paths().size(), 6);
  EXPECT_THAT(result(), ElementsAre(32, 142, 50, 161));
}

TEST_P(Constants, ThatTakeLongToComputeAreLeftToTheRunsOrRefused) {
  const auto sum_of_square = [&](std::int64_t side) {
    graph = Graph();
    const Value square = graph.add(ops::Expand{{side, side}}, {constant({1}, {1})});
    use(graph.add(ops::Sum{}, {square}, "sum"));
  };
  sum_of_square(1000);
  EXPECT_THAT(paths(), ElementsAre("use"));
  sum_of_square(60'000);
  EXPECT_THAT(paths(), ElementsAre("sum", "use"));
  sum_of_square(1'000'000);
  EXPECT_ERROR(OpsRunner(context, graph), Code::limit, "'sum'", "2^32");

  graph = Graph();
  const Value square = graph.add(ops::Expand{{8192, 8192}}, {constant({1}, {1})});
  use(graph.add(ops::Sum{}, {graph.add(ops::Matmul{}, {square, square})}, "sum"));
  EXPECT_ERROR(OpsRunner(context, graph), Code::limit, "'sum'", "2^32");

  graph = Graph();
  const Value image = graph.add(ops::Full{{1, 1, 500, 500}, 1}, {});
  use(graph.add(ops::AvgPool2d{.kernel_size = {499}, .stride = {1}, .padding = {249}}, {image},
                "pool"));
  EXPECT_THAT(paths(), ElementsAre("pool", "use"));
}

TEST_P(Constants, OnlySoManyBytesAreFolded) {
  Value total = graph.input("x", f32, {1});
  for (int i = 0; i < 1000; ++i) {
    const Value part = graph.add(ops::Full{{1 << 18}, static_cast<double>(i)}, {});
    total = graph.add(ops::Concat{}, {graph.add(ops::Amax{.keepdim = true}, {total}), part});
  }
  graph.output("y", total);
  EXPECT_EQ(paths().size(), 2 * 1000 + 1000 - 256);
}

TEST_P(Constants, EachOutputOfANodeIsFoldedForItsOwnReader) {
  const auto sorted = graph.add(ops::Sort{}, {constant({3}, {30, 10, 20})}, "sort", {"", ""});
  const Value x = graph.input("x", f32, {1});
  const Value values = graph.add(ops::Add{}, {x, sorted[0]}, "values");
  graph.output("y", graph.add(ops::Concat{}, {values, sorted[1]}, "join"));
  graph.output("none", graph.add(ops::Neg{}, {constant({0}, {})}));
  EXPECT_THAT(paths(), ElementsAre("values", "join"));
  EXPECT_THAT(result(), ElementsAre(10, 20, 30, 1, 2, 0));
}

TEST_P(Constants, AViewThatNeedsACopyGetsItOnce) {
  const Value turned = graph.add(ops::Transpose{}, {constant({2, 3}, {1, 2, 3, 4, 5, 6})});
  use(graph.add(ops::Reshape{{6}}, {turned}));
  EXPECT_THAT(paths(), ElementsAre("use"));
  EXPECT_THAT(result(), ElementsAre(1, 4, 2, 5, 3, 6));
}

TEST_P(Constants, RunnersShareAFoldAndKeepNoOriginal) {
  std::optional<OpsRunner> first;
  std::optional<OpsRunner> second;
  std::optional<OpsRunner> other;
  std::weak_ptr<void> original;
  {
    const Tensor weight = Tensor::from<float>({2}, {1, 2});
    original = weight.owner();
    const auto scaled_by = [&](double factor) {
      Graph own;
      own.output("y", own.add(ops::Mul{}, {own.constant("w", weight), factor}));
      return own;
    };
    first.emplace(context, scaled_by(2));
    const std::size_t allocations = ledger->allocations;
    second.emplace(context, scaled_by(2));
    EXPECT_EQ(ledger->allocations, allocations);
    other.emplace(context, scaled_by(3));
  }
  EXPECT_TRUE(original.expired());
  EXPECT_EQ(ledger->held.size(), 2);
  first.reset();
  EXPECT_THAT(second->run({})[0].to_vector<float>(), ElementsAre(2, 4));
  EXPECT_THAT(other->run({})[0].to_vector<float>(), ElementsAre(3, 6));
  second.reset();
  other.reset();
  EXPECT_TRUE(ledger->held.empty());
}

TEST_P(Constants, NewValuesAtAnOldAddressAreFoldedAgain) {
  Floats memory(1);
  std::vector<OpsRunner> runners;
  for (const float value : {1.F, 2.F}) {
    memory[0] = value;
    const auto owner = std::make_shared<char>();
    Graph own;
    const Tensor weight = Tensor::borrow(memory.data(), {f32, {1}}, Device::cpu(), owner);
    own.output("y", own.add(ops::Neg{}, {own.constant("w", weight)}));
    runners.emplace_back(context, own);
  }
  EXPECT_THAT(runners[0].run({})[0].to_vector<float>(), ElementsAre(-1));
  EXPECT_THAT(runners[1].run({})[0].to_vector<float>(), ElementsAre(-2));
}

TEST_P(Constants, AUsersOpIsLeftToTheRun) {
  context.register_op(same_op());
  context.register_kernel(same_kernel(device()));
  use(graph.add(Op("acme.same"), {graph.add(ops::Neg{}, {constant({1}, {4})})}, "theirs"));
  EXPECT_THAT(paths(), ElementsAre("theirs", "use"));
  EXPECT_THAT(result(), ElementsAre(-4));
}

TEST_P(Constants, AHugeResultIsLeftToTheRun) {
  const Value steps = graph.add(ops::Arange{.end = 20'000, .dtype = f32}, {});
  const Value column = graph.add(ops::Unsqueeze{1}, {steps});
  use(graph.add(ops::Matmul{}, {column, graph.add(ops::Transpose{}, {column})}, "square"));
  EXPECT_THAT(paths(), ElementsAre("square", "use"));
}

TEST_P(Constants, AFaultIsLeftToTheRunWhichNamesIt) {
  const Value index = graph.constant("index", Tensor::from<std::int64_t>({1}, {7}));
  const Value table = graph.add(ops::Neg{}, {constant({2}, {1, 2})});
  use(graph.add(ops::Gather{}, {table, index}, "pick"));
  EXPECT_THAT(paths(), ElementsAre("pick", "use"));
  EXPECT_ERROR(result(), Code::data, "pick", "7");
}

TEST_P(Constants, AResultThatIsWrittenStartsAfreshInEachRun) {
  const Value zeros = graph.add(ops::Full{{1}}, {});
  const Value more = graph.add(ops::Add{}, {zeros, 1});
  use(graph.add(ops::Copy{}, {zeros, more}));
  const OpsRunner runner(context, graph);
  for (int run = 0; run < 2; ++run)
    EXPECT_THAT(runner.run({Tensor::from<float>({1}, {0})})[0].to_vector<float>(), ElementsAre(1));
}

TEST_P(Constants, ALongChainIsFoldedWithEachOpRunOnce) {
  constexpr int length = 3000;
  Value value = constant({1, 1}, {0});
  for (int i = 0; i < length; ++i) {
    value = graph.add(ops::Add{}, {value, 1});
    if (i % 3 != 0) value = graph.add(ops::Transpose{}, {value});
    // Each of these doubles the number of ways back to the start.
    if (i % 100 == 0) value = graph.add(ops::Maximum{}, {value, value});
  }
  use(value);
  EXPECT_THAT(paths(), ElementsAre("use"));
  context.reset_statistics();
  EXPECT_THAT(result(), ElementsAre(length));
  std::uint64_t launches = 0;
  for (const auto& entry : context.statistics().launches) launches += entry.second;
  EXPECT_LE(launches, length + length / 100 + 1);
}

/// "acme.flat" gives the memory of its second operand, which its kernel wants in `order`.
void register_flat(Context& context, const Shape& order, std::set<const void*>& seen) {
  context.register_op({.name = "acme.flat", .infer = [](const Inference& node) {
                         return std::vector<ValueType>{{f32, {6}}, node.input(0)};
                       }});
  context.register_kernel({.name = "acme.columns",
                           .op = "acme.flat",
                           .backend = context.device().backend,
                           .supports =
                               [order](const Case& problem) {
                                 return problem.inputs[1].strides[0] == 1
                                            ? Support::yes()
                                            : Support::after_copy_of(1, order);
                               },
                           .launch =
                               [&seen](const Arguments& arguments, Stream stream) {
                                 seen.insert(arguments.inputs[1]);
                                 copy_bytes(arguments, arguments.outputs[0], arguments.inputs[1],
                                            arguments.problem.outputs[0].bytes(), stream);
                               }});
}

void add_flat(Graph& graph, const Value& matrix) {
  const Value x = graph.input("x", f32, {"n"});
  graph.output("y", graph.add(Op("acme.flat"), {x, matrix}, "flat", {"", ""})[0]);
}

TEST_P(Constants, AreRepackedOnceForAllShapesAndRunners) {
  context = Context({.device = device(), .allocator = ledger, .cache_plans = 0});
  std::set<const void*> seen;
  register_flat(context, {1, 0}, seen);
  add_flat(graph, constant({2, 3}, {1, 2, 3, 4, 5, 6}));
  {
    const OpsRunner first(context, graph);
    const OpsRunner second(context, graph);
    EXPECT_THAT(paths_of(first.setup_for({{"n", 1}})), ElementsAre("flat"));
    const std::size_t allocations = ledger->allocations;
    for (const OpsRunner& runner : {first, second}) static_cast<void>(runner.setup_for({{"n", 2}}));
    EXPECT_EQ(ledger->allocations, allocations);
    for (const OpsRunner& runner : {first, second}) {
      EXPECT_THAT(runner.run({floats(context, {0, 0, 0})})[0].to_vector<float>(),
                  ElementsAre(1, 4, 2, 5, 3, 6));
    }
    EXPECT_EQ(seen.size(), 1);
  }
  EXPECT_TRUE(ledger->held.empty());
}

TEST_P(Constants, EachPartOfOneIsRepackedApart) {
  std::set<const void*> seen;
  register_flat(context, {1, 0}, seen);
  const Value both = constant({4, 3}, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12});
  const Value x = graph.input("x", f32, {1});
  std::vector<Operand> flat;
  for (const Value& half : graph.add(ops::Split{{2, 2}}, {both}, "", {"", ""}))
    flat.emplace_back(graph.add(Op("acme.flat"), {x, half}, "", {"", ""})[0]);
  graph.output("y", graph.add(ops::Concat{}, flat));
  EXPECT_THAT(result(), ElementsAre(1, 4, 2, 5, 3, 6, 7, 10, 8, 11, 9, 12));
}

TEST_P(Constants, AnInputIsCopiedInEachRunInstead) {
  std::set<const void*> seen;
  register_flat(context, {1, 0}, seen);
  add_flat(graph, graph.input("matrix", f32, {2, 3}));
  const OpsRunner runner(context, graph);
  EXPECT_THAT(paths_of(runner.setup_for({{"n", 1}})), ElementsAre("flat:copy1", "flat"));
  const Tensor matrix = Tensor::from<float>({2, 3}, {1, 2, 3, 4, 5, 6});
  EXPECT_THAT(runner.run({matrix, floats(context, {0})})[0].to_vector<float>(),
              ElementsAre(1, 4, 2, 5, 3, 6));
}

TEST_P(Constants, AnOrderThatIsNoPermutationIsRefused) {
  std::set<const void*> seen;
  register_flat(context, {1, 1}, seen);
  add_flat(graph, constant({2, 3}, Floats(6)));
  EXPECT_ERROR(OpsRunner(context, graph).setup_for({{"n", 1}}), Code::argument, "flat", "[1, 1]");
}
INSTANTIATE_ON_EACH_DEVICE(Constants);

}  // namespace
}  // namespace runner::test
