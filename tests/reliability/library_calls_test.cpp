#include <cstdio>
#include <set>

#include "reliability/calls.h"
#include "reliability/model.h"

#if RUNNER_WITH_CUDA

// Fails each call into CUDA and NVIDIA's libraries in turn.
namespace runner::test {
namespace {

using testing::IsEmpty;
using testing::IsSupersetOf;

struct Scenario {
  Graph graph;
  std::string prefix;  ///< Of the calls that fail.
  std::vector<Force> force{};
  Tune tune = Tune::heuristic;
  bool has_ranks = false;
};

/// Each failure must give an Error or a right result, since another kernel may serve. Then the same
/// runner must be right, and in the end no handle be left. Returns the calls that gave an Error.
std::set<std::string> fail_each_call(const Scenario& scenario, const Tensor& x,
                                     const Tensor& expected) {
  const double tolerance = x.dtype() == DType::f32 ? 1e-4 : 2e-3;
  const auto make_runner = [&] {
    Options options{.device = Device::cuda(),
                    .log = LogLevel::error,
                    .tune = scenario.tune,
                    .force = scenario.force,
                    .cache_local = 0,
                    .cache_global = 0};
    if (scenario.has_ranks) {
      options.communicator = Communicator::from_id(Communicator::unique_id(), 0, 1, options.device);
    }
    return OpsRunner(Context(options), scenario.graph);
  };
  const Calls calls([&](const std::string& name) { return name.starts_with(scenario.prefix); });
  std::set<std::string> errors;
  std::int64_t trials = 0;
  // Tuning repeats a few calls thousands of times, so there the steps grow.
  for (std::int64_t successes = 0; !testing::Test::HasFailure();
       successes += scenario.tune == Tune::measure ? 1 + successes / 32 : 1, ++trials) {
    std::string failed;
    {
      std::optional<OpsRunner> runner;
      const auto attempt = [&] {
        // A communicator does not outlive a failure of its own.
        if (runner && scenario.has_ranks && runner->context().options().communicator->failed()) {
          runner.reset();
        }
        if (!runner) runner.emplace(make_runner());
        return relative_error(serve(*runner, x), expected);
      };
      Calls::fail_after(successes);
      std::optional<double> error;
      try {
        error = attempt();
      } catch (const Error& thrown) {
        EXPECT_STRNE(thrown.what(), "");
      }
      failed = Calls::failed();
      EXPECT_LT(error.value_or(0), tolerance) << failed << ", call " << successes;
      if (failed.empty()) {
        EXPECT_TRUE(error.has_value());
        break;
      }
      if (!error) errors.insert(failed);
      EXPECT_NO_THROW(error = attempt()) << "after " << failed << ", call " << successes;
      EXPECT_LT(error.value_or(0), tolerance) << "after " << failed << ", call " << successes;
    }
    EXPECT_THAT(Calls::open_handles(), IsEmpty()) << "after " << failed << ", call " << successes;
  }
  std::puts(text("{} calls failed in turn", trials).c_str());
  return errors;
}

class LibraryCalls : public testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT_GPU(); }

  static std::set<std::string> run(const Scenario& scenario, DType dtype, const Shape& shape) {
    const Tensor x = random(Context({.device = Device::cuda()}), dtype, shape, 1);
    if (scenario.has_ranks) return fail_each_call(scenario, x, x.cpu());
    const OpsRunner reference(Context({.device = Device::cpu()}), scenario.graph);
    return fail_each_call(scenario, x, reference.run({x.cpu()})[0]);
  }
};

TEST_F(LibraryCalls, OfTheRuntimeCublasAndNvrtcMayEachFail) {
  EXPECT_THAT(run({small_model(), ""}, DType::f32, {1, 9, 16}),
              IsSupersetOf({"cudaMalloc", "cudaLaunchKernelExC", "cudaStreamEndCapture",
                            "cudaGraphInstantiate", "cudaGraphLaunch", "cudaStreamSynchronize",
                            "cublasLtMatmul", "cuLaunchKernelEx"}));
}

TEST_F(LibraryCalls, OfASetupLoadAProductOnceAndCaptureOnlyWhereAllowed) {
  Graph graph;
  const Value x = graph.input("x", DType::f16, {2048, 64});
  graph.output("y", graph.add(ops::Linear{}, {x, x}));
  const std::vector<Force> force{{"linear", "cublaslt.matmul"}};
  for (const Launch launch : {Launch::automatic, Launch::stream}) {
    const Context context(
        {.device = Device::cuda(), .launch = launch, .force = force, .cache_global = 0});
    std::multiset<std::string> seen;
    const Calls calls([&](const std::string& name) {
      seen.insert(name);
      return false;
    });
    for (int i = 0; i < 2; ++i) static_cast<void>(OpsRunner(context, graph).setup_for({}));
    const std::size_t loads = launch == Launch::stream ? 0 : 1;
    EXPECT_GE(seen.count("cublasLtMatmulAlgoCheck"), 2);
    EXPECT_EQ(seen.count("cublasLtMatmul"), loads);
    EXPECT_EQ(seen.count("cudaStreamBeginCapture"), loads);
    EXPECT_EQ(seen.count("cudaGraphLaunch"), 0);
  }
}

TEST_F(LibraryCalls, OfTheRuntimeMayFailWhileTuning) {
  Graph graph;
  const Value x = graph.input("x", DType::f32, {9, 16});
  graph.output("y", graph.add(ops::Linear{}, {x, x}));
  EXPECT_THAT(run({.graph = graph, .prefix = "cuda", .tune = Tune::measure}, DType::f32, {9, 16}),
              testing::Contains(testing::StartsWith("cudaEvent")));
}

TEST_F(LibraryCalls, OfAConvolutionMayEachFail) {
  if (!build_info().cudnn) GTEST_SKIP() << "needs cuDNN";
  const Context host({.device = Device::cpu()});
  Graph graph;
  const Value weight = graph.constant("weight", random(host, DType::f32, {4, 1, 3}, 1));
  graph.output("y", graph.add(ops::Conv1d{}, {graph.input("x", DType::f32, {9, 1, 16}), weight}));
  EXPECT_THAT(run({graph, "", {{"conv1d", "cudnn.conv"}}}, DType::f32, {9, 1, 16}),
              IsSupersetOf({"cudnnCreate", "cudnnBackendExecute"}));
}

TEST_F(LibraryCalls, OfAttentionMayEachFail) {
  if (!build_info().cudnn) GTEST_SKIP() << "needs cuDNN";
  Graph graph;
  const Value x = graph.input("x", DType::f16, {1, 1, 16, 64});
  graph.output("y", graph.add(ops::Attention{}, {x, x, x}));
  EXPECT_THAT(run({graph, "cudnn", {{"attention", "cudnn.attention"}}}, DType::f16, {1, 1, 16, 64}),
              IsSupersetOf({"cudnnBackendFinalize", "cudnnBackendExecute"}));
}

TEST_F(LibraryCalls, OfNcclMayEachFail) {
  if (!build_info().nccl) GTEST_SKIP() << "needs NCCL";
  Graph graph;
  Value y = graph.add(ops::AllReduce{}, {graph.input("x", DType::f32, {6})});
  y = graph.add(ops::AllGather{1}, {graph.add(ops::ReduceScatter{1}, {y})});
  graph.output("y", graph.add(ops::Broadcast{}, {y}));
  EXPECT_THAT(run({.graph = graph, .prefix = "nccl", .has_ranks = true}, DType::f32, {6}),
              IsSupersetOf({"ncclCommInitRankConfig", "ncclCommGetAsyncError", "ncclAllReduce",
                            "ncclReduceScatter", "ncclAllGather", "ncclBroadcast"}));
}

}  // namespace
}  // namespace runner::test

#endif
