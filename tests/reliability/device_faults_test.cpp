#include "reliability/model.h"

#if RUNNER_WITH_CUDA
#include "src/device/cuda/check.h"
#include "src/device/cuda/stubs.h"
#include "src/kernels/cuda/jit/module.h"
#endif

// Fails each of the device's allocations in turn, and plants sticky errors.
namespace runner::test {
namespace {

using DeviceMemory = OnEachDevice;

TEST_P(DeviceMemory, EachAllocationMayFailAndLeaksNothing) {
  const auto allocator = std::make_shared<TestAllocator>(device());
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

#endif

}  // namespace
}  // namespace runner::test
