#include <malloc.h>

#include <fstream>
#include <thread>

#include "measure/gpu_memory.h"
#include "runner/fixtures.h"
#include "src/cache/disk_store.h"
#include "src/cache/shared_cache.h"

// The caches, tuning and forced choices.
namespace runner::test {
namespace {

namespace fs = std::filesystem;

TEST(SharedCache, ConcurrentMissesBuildOnceAndFailuresAreNotKept) {
  SharedCache<int> cache;
  Tally tally;
  EXPECT_THROW(cache.get("a", 2, tally, []() -> int { throw Error(Code::io, "planted"); }), Error);
  std::atomic<int> builds = 0;
  const auto get = [&](const std::string& key) {
    return cache.get(key, 2, tally, [&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      return ++builds;
    });
  };
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) thread = std::jthread([&] { EXPECT_EQ(get("a"), 1); });
  threads.clear();
  EXPECT_THAT((std::array{get("b"), get("a"), get("c"), get("a"), get("b")}),
              ElementsAre(2, 1, 3, 1, 4));
  EXPECT_EQ(tally.evictions, 2);
}

TEST(DiskStore, EveryDamagedEntryIsAMissAndThereIsOneWarning) {
  const TempDir folder;
  Tally tally;
  int warnings = 0;
  DiskStore store(folder / "new/folder", tally, [&](std::string_view) { ++warnings; });
  store.write("key", "value");
  const fs::path file = fs::directory_iterator(folder / "new/folder")->path();
  const std::string whole = read_file(file);
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string flipped = whole;
    flipped[at] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, at)}) {
      folder.write(file, damaged);
      EXPECT_EQ(store.read("key"), std::nullopt);
    }
  }
  EXPECT_EQ(warnings, 1);
  store.write("key", "value");
  EXPECT_EQ(store.read("key"), "value");
  EXPECT_EQ(tally.hits, 1);
}

TEST(DiskStore, IsBoundedAndSurvivesAFolderThatItCannotWrite) {
  const TempDir folder;
  Tally tally;
  int warnings = 0;
  const auto warn = [&](std::string_view) { ++warnings; };
  folder.write("notes.txt", "mine");
  DiskStore store(folder.path(), tally, warn, 3);
  for (int i = 0; i < 10; ++i) store.write(std::to_string(i), "value");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 4);
  EXPECT_EQ(tally.evictions, 7);
  EXPECT_EQ(read_file(folder / "notes.txt"), "mine");

  DiskStore blocked(folder / "notes.txt/below", tally, warn);
  for (const char* key : {"a", "b"}) blocked.write(key, "value");
  EXPECT_EQ(blocked.read("a"), std::nullopt);
  EXPECT_EQ(warnings, 1);
}

using Caches = OnEachDevice;

Context with_same(const Options& options) {
  Context context(options);
  context.register_op(same_op());
  context.register_kernel(same_kernel(options.device));
  return context;
}

TEST_P(Caches, EachTierCountsItsHitsMissesAndEvictions) {
  Context context = with_same({.device = device(), .cache_plans = 1});
  const OpsRunner runner(context, same_twice());
  const auto setup = [&](int n) { static_cast<void>(runner.setup_for({{"n", n}})); };
  const auto counts = [](const CacheCounters& tier) { return std::array{tier.hits, tier.misses}; };
  for (const int n : {1, 1, 2, 1}) setup(n);
  std::jthread(setup, 2).join();
  const Statistics statistics = context.statistics();
  EXPECT_THAT(counts(statistics.plans), ElementsAre(1, 4));
  EXPECT_EQ(statistics.plans.evictions, 3);
  EXPECT_THAT(counts(statistics.local), ElementsAre(1, 3)) << "equal nodes make one entry";
  EXPECT_THAT(counts(statistics.global), ElementsAre(1, 2));
  context.reset_statistics();
  EXPECT_THAT(counts(context.statistics().plans), ElementsAre(0, 0));
}

TEST_P(Caches, EveryTierCanBeTurnedOff) {
  const Context context =
      with_same({.device = device(), .cache_plans = 0, .cache_local = 0, .cache_global = 0});
  const OpsRunner runner(context, same_twice());
  for (int i = 0; i < 2; ++i)
    EXPECT_THAT(runner.run({floats(context, {3})})[0].to_vector<float>(), ElementsAre(3));
  const Statistics statistics = context.statistics();
  EXPECT_EQ(statistics.plans.hits + statistics.local.hits + statistics.global.hits +
                statistics.prepared.hits,
            0);
}

TEST_P(Caches, ASetupThatFailsFailsAgainAndThenRecovers) {
  Context context({.device = device()});
  const auto broken = std::make_shared<bool>(true);
  KernelDef kernel = same_kernel(device());
  kernel.prepare = [broken](const Case&, const Choice&) {
    if (*broken) throw Error(Code::memory, "planted");
    return Prepared{};
  };
  context.register_op(same_op());
  context.register_kernel(kernel);
  const OpsRunner runner(context, same_twice());
  for (int i = 0; i < 2; ++i)
    EXPECT_ERROR(runner.setup_for({{"n", 1}}), Code::memory, "first", "planted");
  *broken = false;
  EXPECT_THAT(runner.run({floats(context, {3})})[0].to_vector<float>(), ElementsAre(3));
}

TEST_P(Caches, MemoryLevelsOffOverTwentyThousandShapes) {
  const Context context({.device = device(),
                         .launch = Launch::graph,
                         .cache_plans = 4,
                         .cache_local = 8,
                         .cache_global = 16});
  const OpsRunner runner(context, counter());
  const Tensor count = context.zeros(DType::f32, {20'000});
  const Tensor before = context.empty(count.desc());
  const Tensor workspace = context.allocate(1 << 20);
  std::size_t host_bytes = 0;
  std::size_t gpu_bytes = 0;
  for (int n = 1; n <= 20'000; ++n) {
    const TensorDesc desc(DType::f32, {n});
    const Plan plan = runner.setup({}, {desc});
    if (device().is_cuda() || n % 50 == 0) {
      runner.execute(plan, {{}, {count.view(desc)}, {before.view(desc)}, workspace}).check();
    }
    if (n != 2000) continue;
    host_bytes = mallinfo2().uordblks;
    gpu_bytes = tools::gpu_bytes_in_use(device());
  }
  // One small allocation kept for each shape would be twice this.
  EXPECT_LE(mallinfo2().uordblks, host_bytes + 256 * 1024);
  EXPECT_LE(tools::gpu_bytes_in_use(device()), gpu_bytes);
  EXPECT_EQ(context.statistics().plans.evictions, 20'000 - 4);
}

TEST_P(Caches, LaunchCountsStayRightUnderReplay) {
  Context context = with_same({.device = device()});
  const OpsRunner runner(context, same_twice());
  const Tensor x = floats(context, {1});
  const Plan plan = runner.setup({x});
  const Bindings bindings = bindings_for(runner, plan, {x});
  const Execution bound = plan.bind(bindings);
  EXPECT_THAT(context.statistics().launches, testing::IsEmpty());
  for (int i = 0; i < 4; ++i) runner.execute(plan, bindings);
  bound.launch();
  bound.check();
  EXPECT_THAT(context.statistics().launches, ElementsAre(testing::Pair("acme.copy", 10)));
  context.reset_statistics();
  EXPECT_THAT(context.statistics().launches, testing::IsEmpty());
}

TEST_P(Caches, AForcedChoiceAppliesToWhatMatchesOrListsWhatCan) {
  const auto kernels_under = [&](const std::vector<Force>& force, const Messages& messages = {}) {
    Context context =
        with_same({.device = device(), .log_callback = messages.callback(), .force = force});
    context.register_kernel(same_kernel(device(), "acme.other"));
    Graph graph;
    const Value x = graph.input("x", DType::f32, {1});
    graph.output("y", graph.call(same_twice(), {graph.call(same_twice(), {x}, "a")[0]}, "b")[0]);
    std::string letters;
    for (const auto& node : OpsRunner(context, graph).setup_for({}).kernels())
      letters += node.kernel[5];
    return letters;
  };
  EXPECT_EQ(kernels_under({}), "cccc");
  EXPECT_EQ(kernels_under({{"b", "acme.other"}}), "ccoo");
  EXPECT_EQ(kernels_under({{"*/first", "acme.other:default"}}), "ococ");
  EXPECT_EQ(kernels_under({{"acme.same", "acme.other"}, {"a/second", "acme.copy"}}), "ocoo");
  EXPECT_ERROR(kernels_under({{"b", "WINOGRAD"}}), Code::unsupported, "b/first", "WINOGRAD",
               "acme.copy:default, acme.other:default");
  const Messages messages;
  EXPECT_EQ(kernels_under({{"c", "acme.other"}}, messages), "cccc");
  EXPECT_THAT(messages.lines(), ElementsAre(HasSubstr("'c' matches no node")));
}

/// Its choices: "slow" copies many times, "wrong" copies one element, and "quick" copies once.
Context with_three_choices(const Options& options) {
  Context context(options);
  KernelDef kernel = same_kernel(options.device);
  kernel.choices = [](const Case&, std::size_t) {
    return std::vector<Choice>{{"slow", {100}}, {"wrong", {1}}, {"quick", {1}}};
  };
  kernel.launch = [](const Arguments& arguments, Stream stream) {
    const std::size_t bytes =
        arguments.choice.name == "wrong" ? 4 : arguments.problem.inputs[0].bytes();
    for (std::int64_t i = 0; i < arguments.choice.data[0]; ++i) {
      copy_bytes(arguments, arguments.outputs[0], arguments.inputs[0], bytes, stream);
    }
  };
  context.register_op(same_op());
  context.register_kernel(kernel);
  return context;
}

TEST_P(Caches, TuningTakesTheFastestRightChoiceAndTheDiskKeepsIt) {
  const TempDir folder;
  const auto choice_under = [&](Tune tune, const std::string& cache_dir, const Messages& messages) {
    const Context context = with_three_choices({.device = device(),
                                                .log_callback = messages.callback(),
                                                .tune = tune,
                                                .cache_dir = cache_dir});
    return OpsRunner(context, same_twice()).setup_for({{"n", 50'000}}).kernels()[0].choice;
  };
  EXPECT_EQ(choice_under(Tune::heuristic, folder.path(), {}), "slow");
  const Messages tuning;
  EXPECT_EQ(choice_under(Tune::measure, folder.path(), tuning), "quick");
  EXPECT_THAT(tuning.lines(), ElementsAre(HasSubstr("acme.copy:wrong is discarded")));
  const Messages again;
  EXPECT_EQ(choice_under(Tune::measure, folder.path(), again), "quick");
  EXPECT_THAT(again.lines(), testing::IsEmpty()) << "it measured again";
  EXPECT_EQ(choice_under(Tune::heuristic, folder.path(), {}), "quick");
  EXPECT_EQ(choice_under(Tune::heuristic, "", {}), "slow");
}

TEST_P(Caches, AfterPrepareNothingMoreIsMeasured) {
  const OpsRunner runner(
      with_three_choices({.device = device(), .log = LogLevel::off, .tune = Tune::measure}),
      same_twice());
  runner.prepare({{"n", {50'000, 50'010}}});
  EXPECT_EQ(runner.setup_for({{"n", 50'010}}).kernels()[0].choice, "quick");
  EXPECT_EQ(runner.setup_for({{"n", 50'005}}).kernels()[0].choice, "slow");
  EXPECT_EQ(runner.setup_for({{"n", 60'000}}).kernels()[0].choice, "quick");
}

TEST_P(Caches, TheDiskDoesNotHideANewKernel) {
  const TempDir folder;
  const Options options{
      .device = device(), .log = LogLevel::off, .tune = Tune::measure, .cache_dir = folder.path()};
  static_cast<void>(OpsRunner(with_three_choices(options), same_twice()).setup_for({{"n", 8}}));
  Context context = with_three_choices({.device = device(), .cache_dir = folder.path()});
  KernelDef kernel = same_kernel(device(), "acme.new");
  kernel.priority = 1000;
  context.register_kernel(kernel);
  EXPECT_EQ(OpsRunner(context, same_twice()).setup_for({{"n", 8}}).kernels()[0].kernel, "acme.new");
}

TEST_P(Caches, CandidatesThatNeedCopiesAreMeasuredOnTheSameValues) {
  const Messages messages;
  Context context({.device = device(), .log_callback = messages.callback(), .tune = Tune::measure});
  KernelDef kernel = same_kernel(device());
  kernel.op = "cast";
  kernel.priority = -1;
  context.register_kernel(kernel);
  Graph graph;
  const Value x =
      graph.add(ops::Slice{.dim = 1, .step = 2}, {graph.input("x", DType::f32, {4, 6})});
  graph.output("y", graph.add(ops::Cast{DType::f32}, {graph.add(ops::Transpose{}, {x})}));
  EXPECT_NO_THROW(static_cast<void>(OpsRunner(context, graph).setup_for({})));
  EXPECT_THAT(messages.lines(), testing::IsEmpty());
}

TEST_P(Caches, TuningAndCaptureNeverAdvanceAState) {
  Context context({.device = device(), .launch = Launch::graph, .tune = Tune::measure});
  // A second kernel for the write, so that there is something to measure.
  const auto calls = std::make_shared<int>(0);
  context.register_kernel({.name = "acme.store",
                           .op = "copy_",
                           .backend = device().backend,
                           .launch = [calls](const Arguments& arguments, Stream stream) {
                             ++*calls;
                             copy_bytes(arguments, arguments.outputs[0], arguments.inputs[1], 8,
                                        stream);
                           }});
  const Tensor count = floats(context, {5, 6});
  static_cast<void>(OpsRunner(context, counter()).run({}, {count}));
  EXPECT_GT(*calls, 2);
  EXPECT_THAT(count.to_vector<float>(), ElementsAre(6, 7));
}

TEST_P(Caches, ATunedModelAgreesAndRandomIndicesAreValid) {
  const Messages messages;
  const Context context(
      {.device = device(), .log_callback = messages.callback(), .tune = Tune::measure});
  Graph graph;
  const Value table = graph.constant("table", random(context, DType::bf16, {3, 128}, 1));
  const Value ids = graph.add(ops::Unsqueeze{0}, {graph.input("ids", DType::i64, {"n"})});
  graph.output("y", graph.call(transformer(1), {graph.add(ops::Embedding{}, {ids, table})})[0]);
  const OpsRunner tuned(context, graph);
  const OpsRunner plain(Context({.device = device()}), graph);
  for (const int n : {2, 70}) {
    const TensorMap inputs = tuned.random_tensors(tuned.setup_for({{"n", n}}), 1);
    EXPECT_LT(relative_error(tuned.run(inputs)[0], plain.run(inputs)[0]), 1e-2);
  }
  EXPECT_THAT(messages.lines(), testing::IsEmpty());
}
INSTANTIATE_ON_EACH_DEVICE(Caches);

TEST(LibraryPlans, AHandfulServeEveryLengthUpTo2048) {
  SKIP_WITHOUT_GPU();
  if (!build_info().cudnn) GTEST_SKIP() << "built without cuDNN";
  const Context own({.device = Device::cuda(), .force = {{"attention", "cuda.attention_tiled"}}});
  const Context free({.device = Device::cuda()});
  // On some GPUs the planner would never ask cuDNN.
  const Context library({.device = Device::cuda(), .force = {{"attention", "cudnn.attention"}}});
  Graph graph;
  const Value q = graph.input("q", DType::bf16, {1, 8, "tokens", 64});
  const Value kv = graph.input("kv", DType::bf16, {1, 2, "tokens", 64});
  graph.output("y", graph.add(ops::Attention{.is_causal = true}, {q, kv, kv}));
  const OpsRunner chosen(free, graph);
  const OpsRunner forced(library, graph);
  const Tensor values = random(free, DType::bf16, {8 * 2048 * 64}, 1);
  for (int tokens = 1; tokens <= 2048; ++tokens) {
    const TensorList inputs{values.view({DType::bf16, {1, 8, tokens, 64}}),
                            values.view({DType::bf16, {1, 2, tokens, 64}})};
    Tensor y = chosen.run(inputs)[0];
    if (tokens > 256) y = forced.run(inputs)[0];
    if (tokens % 256 != 1 || tokens == 1) continue;
    EXPECT_LT(relative_error(y, OpsRunner(own, graph).run(inputs)[0]), 1e-2) << tokens;
  }
  EXPECT_GT(library.statistics().launches["cudnn.attention"], 1500);
  EXPECT_LE(library.statistics().library_plans, 6);
  EXPECT_LE(free.statistics().library_plans, 6);
}

}  // namespace
}  // namespace runner::test
