#include <map>

#include "reliability/model.h"

#if RUNNER_WITH_CUDA
#include "device/cuda/check.h"
#include "device/cuda/stubs.h"
#include "kernels/jit/module.h"
#endif

// Fails each of the device's allocations, and each call into NVIDIA's libraries, in turn.
namespace runner::test {
namespace {

/// Takes its memory from another context, and refuses once.
struct FailingAllocator : Allocator {
  explicit FailingAllocator(Device device) : source({.device = device}) {}
  void* allocate(std::size_t bytes) override {
    if (countdown-- == 0) return nullptr;
    const Tensor memory = source.allocate(bytes);
    return held.emplace(memory.data(), memory).first->first;
  }
  void release(void* data, std::size_t /*bytes*/) noexcept override { held.erase(data); }

  Context source;
  std::map<void*, Tensor> held;
  std::int64_t countdown = -1;
};

using DeviceMemory = OnEachDevice;

TEST_P(DeviceMemory, EachAllocationMayFailAndLeaksNothing) {
  const auto allocator = std::make_shared<FailingAllocator>(device());
  const Tensor x = random(allocator->source, DType::f32, {1, 9, 16}, 1);
  const Tensor expected = serve(OpsRunner(allocator->source, small_model()), x);
  for (const Tune tune : {Tune::heuristic, Tune::measure}) {
    std::int64_t successes = 0;
    for (bool planted = true; planted && !HasFailure(); ++successes) {
      {
        const Context context({.device = device(),
                               .allocator = allocator,
                               .tune = tune,
                               .cache_local = 0,
                               .cache_global = 0});
        std::optional<OpsRunner> runner;
        const auto attempt = [&] {
          if (!runner) runner.emplace(context, small_model());
          return serve(*runner, x);
        };
        allocator->countdown = successes;
        bool threw = false;
        try {
          static_cast<void>(attempt());
        } catch (const Error& error) {
          threw = true;
          EXPECT_EQ(error.code(), Code::memory) << error.what();
        }
        planted = std::exchange(allocator->countdown, -1) < 0;
        EXPECT_EQ(threw, planted) << "allocation " << successes;
        EXPECT_LT(relative_error(attempt(), expected), 1e-5);
      }
      EXPECT_EQ(allocator->held.size(), 0U) << "after allocation " << successes;
    }
    EXPECT_GT(successes, 2);
  }
}
INSTANTIATE_ON_EACH_DEVICE(DeviceMemory);

#if RUNNER_WITH_CUDA

TEST(CudaErrors, AStickyOneSaysThatItIs) {
  EXPECT_ERROR(gpu::check(cudaErrorIllegalAddress, "testing"), Code::device, "sticky", "restart");
  EXPECT_FALSE(
      throws([] { gpu::check(cudaErrorInvalidValue, "testing"); }, Code::device, {"sticky"}));
}

TEST(CudaErrors, AStickyOneIsNotTakenForAMissingCompiler) {
  stub_interceptor = [](Library, const char*) -> int { return CUDA_ERROR_ILLEGAL_ADDRESS; };
  EXPECT_ERROR(jit::Module("", "kernel"), Code::device, "sticky");
  stub_interceptor = nullptr;
}

/// While one lives, the libraries' calls are counted, and one of them fails.
struct Calls {
  Calls() { stub_interceptor = intercept; }
  ~Calls() { stub_interceptor = nullptr; }

  static int intercept(Library library, const char* function) {
    const std::string_view name = function;
    const auto has = [&](std::string_view word) { return name.find(word) != name.npos; };
    if (has("Destroy") || has("Unload")) {
      --open;
      return 0;
    }
    // These report another's failure, or put back what was.
    if (has("GetError") || name.starts_with("cuCtx")) return 0;
    if (countdown-- != 0) {
      open += has("Create") || has("LoadData") ? 1 : 0;
      return 0;
    }
    failed = name;
    // Each library's internal error, in Library's order.
    constexpr std::array statuses{999, 14, 4000, 999, 11, 3};
    return statuses.at(static_cast<std::size_t>(library));
  }

  static inline std::int64_t countdown = -1;
  static inline std::int64_t open = 0;
  static inline std::string failed;
};

Graph convolution() {
  const Context host({.device = Device::cpu()});
  Graph graph("convolution");
  const Value weight = graph.constant("weight", random(host, DType::f32, {4, 1, 3}, 1));
  graph.output("y", graph.add(ops::Conv1d{}, {graph.input("x", DType::f32, {9, 1, 16}), weight}));
  return graph;
}

TEST(LibraryCalls, EachMayFailAndLeavesNoHandleOpen) {
  SKIP_WITHOUT_GPU();
  const Context plain({.device = Device::cuda()});
  const Calls calls;
  for (const auto& [graph, shape] :
       {std::pair{small_model(), Shape{1, 9, 16}}, std::pair{convolution(), Shape{9, 1, 16}}}) {
    const Tensor x = random(plain, DType::f32, shape, 1);
    const Tensor expected = OpsRunner(Context({.device = Device::cpu()}), graph).run({x.cpu()})[0];
    std::int64_t errors = 0;
    for (std::int64_t successes = 0; !HasFailure(); ++successes) {
      Calls::open = 0;
      {
        const OpsRunner runner(Context({.device = Device::cuda(),
                                        .log = LogLevel::error,
                                        .cache_local = 0,
                                        .cache_global = 0}),
                               graph);
        Calls::countdown = successes;
        try {
          // Where a library fails to offer a kernel, another may serve.
          EXPECT_LT(relative_error(serve(runner, x), expected), 1e-4) << Calls::failed;
        } catch (const Error&) {
          ++errors;
        }
        if (std::exchange(Calls::countdown, -1) >= 0) break;
        EXPECT_LT(relative_error(serve(runner, x), expected), 1e-4) << "after " << Calls::failed;
      }
      EXPECT_EQ(Calls::open, 0) << "after " << Calls::failed;
    }
    EXPECT_GT(errors, 0) << graph.name();
  }
}

#endif

}  // namespace
}  // namespace runner::test
