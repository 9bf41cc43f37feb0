#include <random>
#include <set>

#include "runner/fixtures.h"

// Liveness, placement, and the workspace that `prepare` promises.
namespace runner::test {
namespace {

using Memory = OnEachDevice;

/// On a workspace of NaN, so that reading what was never written shows.
std::string run_poisoned(const Context& context, const Graph& graph, const Tensor& x) {
  const OpsRunner runner(context, graph);
  const Tensor input = context.to_device(x);
  const Plan plan = runner.setup({input});
  const Bindings bindings = bindings_for(runner, plan, {input});
  random_fill(bindings.workspace.memory, 0, {.low = 255, .high = 256});
  runner.execute(plan, bindings).check();
  std::string bits;
  for (const NamedTensor& output : bindings.outputs) bits += bits_of(output.tensor);
  return bits;
}

TEST_P(Memory, AllocatedBytesFollowTheTensorsThatLive) {
  const Context context({.device = device()});
  const Tensor kept = context.empty(DType::f32, {100});
  Tensor dropped = context.allocate(1000);
  const std::weak_ptr<void> watcher = dropped.owner();
  EXPECT_EQ(context.allocated_bytes(), 1400);
  dropped = {};
  EXPECT_TRUE(watcher.expired());
  EXPECT_EQ(context.allocated_bytes(), 400);
  EXPECT_EQ(Context({.device = device()}).allocated_bytes(), 0);
}

/// Nodes over [16, 16] values that read each other at random, also through views.
Graph random_graph(unsigned seed) {
  std::mt19937 dice(seed);
  const Context host({.device = Device::cpu()});
  Graph graph;
  std::vector<Value> values{graph.input("x", DType::f32, {16, 16})};
  const Value weight = graph.constant("weight", random(host, DType::f32, {16, 16}, seed, 0.25F));
  const auto any = [&] {
    return values[values.size() - 1 -
                  dice() % std::min<std::size_t>(values.size(), dice() % 2 ? 2 : 12)];
  };
  const std::vector<Op> unary{ops::Silu{},      ops::Relu{},      ops::Tanh{},      ops::Softmax{},
                              ops::LayerNorm{}, ops::Transpose{}, ops::Contiguous{}};
  while (values.size() < 40) {
    const Value a = any();
    const auto kind = dice() % 8;
    values.push_back(
        kind < 3    ? graph.add(unary[dice() % unary.size()], {a})
        : kind == 3 ? graph.add(ops::Linear{}, {a, weight})
        : kind == 4 ? graph.add(ops::Add{}, {a, any()})
        : kind == 5
            ? graph.add(ops::Mul{}, {graph.add(ops::Silu{}, {a}), graph.add(ops::Tanh{}, {any()})})
        : kind == 6 ? graph.add(ops::Sub{}, {a, graph.add(ops::Select{0, dice() % 16}, {any()})})
                    : graph.add(ops::Copy{}, {graph.add(ops::Neg{}, {any()}), a}));
  }
  graph.output("last", values.back());
  graph.output("other", values[dice() % values.size()]);
  return graph;
}

TEST_P(Memory, RandomGraphsGiveTheSameBitsWithEverySolver) {
  const TempDir cache;  // So that only the first context compiles the chains.
  std::vector<Context> contexts;
  for (const auto strategy :
       {mem::Strategy::none, mem::Strategy::automatic, mem::Strategy::first_fit,
        mem::Strategy::greedy, mem::Strategy::exact}) {
    contexts.emplace_back(
        Options{.device = device(), .mem_solver = strategy, .cache_dir = cache.path()});
  }
  const Tensor x = random(contexts[0], DType::f32, {16, 16}, 1);
  for (unsigned seed = 0; seed < 60; ++seed) {
    const Graph graph = random_graph(seed);
    const std::string expected = run_poisoned(contexts[0], graph, x);
    for (const Context& context : contexts) {
      ASSERT_TRUE(run_poisoned(context, graph, x) == expected) << "seed " << seed;
    }
  }
}

TEST_P(Memory, LateWritesUnreadOutputsAndViewsKeepTheirMemory) {
  const auto context_with = [&](mem::Strategy strategy) {
    Context context({.device = device(), .mem_solver = strategy});
    context.register_op({.name = "acme.twin", .infer = [](const Inference& node) {
                           return std::vector(2, node.input(0));
                         }});
    context.register_kernel({.name = "acme.twin",
                             .op = "acme.twin",
                             .backend = device().backend,
                             .launch = [](const Arguments& arguments, Stream stream) {
                               for (void* output : arguments.outputs) {
                                 copy_bytes(arguments, output, arguments.inputs[0], 1024, stream);
                               }
                             }});
    return context;
  };
  Graph graph;
  const Value x = graph.input("x", DType::f32, {256});
  const Value late = graph.add(ops::Neg{}, {x}, "late");
  const Value viewed = graph.add(ops::Slice{0, 128}, {graph.add(ops::Tanh{}, {late}, "viewed")});
  const Value twin = graph.add(Op("acme.twin"), {x}, "twin", {"read", "unread"})[0];
  const Value busy = graph.add(ops::Softmax{}, {graph.add(ops::Sigmoid{}, {twin})}, "busy");
  graph.add(ops::Copy{}, {late, 7}, "overwrite");
  graph.output("y",
               graph.add(ops::Add{}, {viewed, graph.add(ops::Slice{0, 0, 128}, {busy})}, "last"));

  const Context context = context_with(mem::Strategy::automatic);
  const Plan plan = OpsRunner(context, graph).setup_for({});
  const std::vector<std::string> paths = paths_of(plan);
  std::map<std::string, std::string> last_user;
  for (const BufferInfo& buffer : plan.buffers())
    last_user[buffer.name] = paths.at(buffer.upper - 1);
  EXPECT_EQ(last_user["late"], "overwrite");
  EXPECT_EQ(last_user["unread"], "twin");
  EXPECT_EQ(last_user["viewed"], "last");
  const Tensor input = random(context, DType::f32, {256}, 1);
  EXPECT_TRUE(run_poisoned(context, graph, input) ==
              run_poisoned(context_with(mem::Strategy::none), graph, input));
}

TEST_P(Memory, AnElementwiseChainTakesOneBufferAndViewsTakeNoKernel) {
  Graph graph;
  Value value = graph.input("x", DType::f32, {32, 32});
  for (int i = 0; i < 5; ++i)
    value = graph.add(ops::Tanh{}, {graph.add(ops::Transpose{}, {value})});
  graph.output("y", graph.add(ops::Tanh{}, {graph.add(ops::Transpose{}, {value})}));
  const Plan plan = OpsRunner(Context({.device = device()}), graph).setup_for({});
  EXPECT_EQ(plan.kernels().size(), 6);
  EXPECT_EQ(plan.workspace_bytes(), 4096);
}

TEST_P(Memory, TheWorkspaceIsAtTheBoundAndDoesNotGrowWithDepth) {
  const Context context({.device = device()});
  for (const int tokens : {1, 77, 1000}) {
    const DimValues dims{{"batch", 2}, {"tokens", tokens}};
    const Plan deep = OpsRunner(context, transformer(24)).setup_for(dims);
    EXPECT_LE(deep.workspace_bytes(), deep.lower_bound_bytes() * 101 / 100);
    EXPECT_EQ(deep.workspace_bytes(),
              OpsRunner(context, transformer(3)).setup_for(dims).workspace_bytes());
  }
}

TEST_P(Memory, EveryPlanInAPreparedRangeFits) {
  const OpsRunner runner(Context({.device = device()}), transformer(2));
  std::size_t steps = 0;
  const std::size_t bytes =
      runner.prepare({{"batch", {1, 2}}, {"tokens", {1, 600}}},
                     [&](std::size_t done, std::size_t, std::string_view) { steps = done; });
  EXPECT_GT(steps, 10);
  const std::uint64_t built = runner.context().statistics().library_plans;
  std::size_t most = 0;
  for (int tokens = 1; tokens <= 600; ++tokens) {
    most = std::max(
        most, runner.setup_for({{"batch", 1 + tokens % 2}, {"tokens", tokens}}).workspace_bytes());
  }
  EXPECT_LE(most, bytes);
  EXPECT_GT(most, bytes / 2);
  EXPECT_EQ(runner.context().statistics().library_plans, built);
  EXPECT_ERROR(runner.prepare({{"tokens", {1, 8}}}), Code::argument, "'batch'");
  EXPECT_ERROR(runner.prepare({{"batch", {1, 1}}, {"tokens", {9, 8}}}), Code::argument, "9..8");
}

TEST_P(Memory, APreparedRangeCoversSizesThatFallAsADimensionGrows) {
  Graph graph;
  graph.input("x", DType::f32, {"n"});
  const Value table = graph.constant("table", Tensor::from({100, 64}, Floats(6400)));
  const Value rows = graph.add(ops::Neg{}, {graph.add(ops::Narrow{0, 0, "n % 100"}, {table})});
  graph.output("y", graph.add(ops::Argmax{1}, {rows}));
  const OpsRunner runner(Context({.device = device()}), graph);
  const std::size_t bytes = runner.prepare({{"n", {1, 130}}});
  EXPECT_LE(runner.setup_for({{"n", 99}}).workspace_bytes(), bytes);
}

TEST_P(Memory, APreparedRangeCoversACopyThatOnlySomeShapesNeed) {
  Graph graph;
  const Value x = graph.input("x", DType::f32, {64, "n"});
  graph.input("unused", DType::f32, {"m"});
  const Value flat = graph.add(ops::Reshape{{-1}}, {graph.add(ops::Slice{1, 0, "m"}, {x})});
  graph.output("y", graph.add(ops::Neg{}, {flat}));
  const OpsRunner runner(Context({.device = device()}), graph);
  const std::size_t bytes = runner.prepare({{"n", {1, 1000}}, {"m", {1, 2000}}});
  EXPECT_LE(runner.setup_for({{"n", 1000}, {"m", 999}}).workspace_bytes(), bytes);
}

TEST_P(Memory, APreparedRangeCoversTheSizesJustBeforeASumOfConvolutionsIsFused) {
  const Context context({.device = device()});
  Graph graph;
  const Value x = graph.input("x", DType::f16, {1, 8, "length"});
  const auto conv = [&](const std::string& name) {
    const Tensor weight = random(context, DType::f16, {264, 8, 1}, name.size());
    return graph.add(ops::Conv1d{}, {x, graph.constant(name, weight)});
  };
  graph.output("y", graph.add(ops::Add{}, {conv("first"), conv("second")}));
  const OpsRunner runner(context, graph);
  const std::size_t bytes = runner.prepare({{"length", {1, 4000}}});
  for (std::int64_t length = 3960; length < 3980; ++length)
    EXPECT_LE(runner.setup_for({{"length", length}}).workspace_bytes(), bytes);
}

TEST_P(Memory, ThreeRangesStillLeaveNoLibraryPlanToBuild) {
  Graph graph;
  const Value q = graph.input("q", DType::f16, {"batch", 2, "tokens", 64});
  const Value kv = graph.input("kv", DType::f16, {"batch", 1, "slots", 64});
  graph.output("y", graph.add(ops::Attention{}, {q, kv, kv}));
  const OpsRunner runner(Context({.device = device()}), graph);
  std::set<std::string> seen;
  runner.prepare({{"batch", {1, 8}}, {"slots", {1, 2048}}, {"tokens", {1, 1024}}},
                 [&](std::size_t, std::size_t, std::string_view point) { seen.emplace(point); });
  EXPECT_TRUE(seen.contains("batch=2, slots=1024, tokens=512"));
  const std::uint64_t built = runner.context().statistics().library_plans;
  for (const int batch : {1, 3, 7}) {
    for (const int slots : {400, 700, 1999}) {
      for (const int tokens : {300, 1000}) {
        static_cast<void>(
            runner.setup_for({{"batch", batch}, {"slots", slots}, {"tokens", tokens}}));
      }
    }
  }
  EXPECT_EQ(runner.context().statistics().library_plans, built);
}

/// At n = 100 alone, its first choice wants a mebibyte of scratch.
Context with_a_hungry_kernel(const Options& options) {
  Context context(options);
  KernelDef kernel = same_kernel(options.device);
  kernel.choices = [](const Case&, std::size_t) {
    return std::vector<Choice>{{"hungry"}, {"frugal"}};
  };
  kernel.prepare = [](const Case& problem, const Choice& choice) {
    return Prepared{choice.name == "hungry" && problem.inputs[0].numel() == 100 ? 1U << 20U : 0};
  };
  context.register_op(same_op());
  context.register_kernel(kernel);
  return context;
}

TEST_P(Memory, ALimitOrAPromiseRulesOutHungryChoices) {
  const DimValues dims{{"n", 100}};
  const OpsRunner free(with_a_hungry_kernel({.device = device()}), same_twice());
  EXPECT_GT(free.setup_for(dims).workspace_bytes(), 1 << 20);
  const std::size_t promised = free.prepare({{"n", {1, 1000}}});
  EXPECT_LE(free.setup_for(dims).workspace_bytes(), promised);

  const OpsRunner limited(with_a_hungry_kernel({.device = device(), .workspace_limit = 4096}),
                          same_twice());
  EXPECT_EQ(limited.setup_for(dims).kernels()[0].choice, "frugal");
  EXPECT_EQ(limited.setup_for({{"n", 99}}).kernels()[0].choice, "hungry");
  EXPECT_ERROR(limited.setup_for({{"n", 2000}}), Code::limit, "8192 bytes", "limit of 4096");
}

TEST_P(Memory, ScratchThatIsNeededStaysWhileSmallerScratchGoes) {
  Context context({.device = device(), .workspace_limit = 12'800});
  KernelDef kernel = same_kernel(device());
  kernel.choices = [](const Case&, std::size_t) {
    return std::vector<Choice>{{"hungry"}, {"frugal"}};
  };
  kernel.prepare = [](const Case& problem, const Choice& choice) {
    const bool small = problem.inputs[0].numel() == 1;
    return Prepared{small ? 12'000U : choice.name == "hungry" ? 10'000U : 0};
  };
  context.register_op(same_op());
  context.register_kernel(kernel);
  Graph graph;
  graph.output("small", graph.add(Op("acme.same"), {graph.input("a", DType::f32, {1})}));
  graph.output("large", graph.call(same_twice(), {graph.input("b", DType::f32, {1024})})[0]);
  const auto nodes = OpsRunner(context, graph).setup_for({}).kernels();
  EXPECT_EQ(nodes.at(0).scratch_bytes, 12'000);
  EXPECT_EQ(nodes.at(1).choice, "frugal");
}

TEST_P(Memory, TheWorkspaceFollowsAForcedChoice) {
  const OpsRunner runner(
      with_a_hungry_kernel({.device = device(), .force = {{"acme.same", "frugal"}}}), same_twice());
  EXPECT_EQ(runner.setup_for({{"n", 100}}).workspace_bytes(), 512);
}
INSTANTIATE_ON_EACH_DEVICE(Memory);

}  // namespace
}  // namespace runner::test
