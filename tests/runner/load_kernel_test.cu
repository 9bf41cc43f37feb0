#include <atomic>
#include <barrier>
#include <thread>

#include "runner/fixtures.h"
#include "src/kernels/cuda/primitives/launch.cuh"

namespace runner::test {
namespace {

__global__ void idle() {}

TEST(LoadingAKernel, NoThreadLowersTheSharedMemoryOfAnotherOnTheGpu) {
  SKIP_WITHOUT_GPU();
  constexpr int threads = 8;
  constexpr int rounds = 2000;
  constexpr int usual_limit = 48 << 10;
  const auto* kernel = reinterpret_cast<const void*>(idle);
  std::barrier together(threads);
  std::atomic<int> enough = 0;
  const auto work = [&](int own) {
    const int bytes = usual_limit + (own + 1) * 1024;
    for (int round = 0; round < rounds; ++round) {
      if (own == 0) {
        EXPECT_EQ(
            cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, usual_limit),
            cudaSuccess);
      }
      together.arrive_and_wait();
      cuda::load_kernel(kernel, bytes);
      together.arrive_and_wait();
      cudaFuncAttributes attributes{};
      EXPECT_EQ(cudaFuncGetAttributes(&attributes, kernel), cudaSuccess);
      enough += attributes.maxDynamicSharedSizeBytes >= bytes ? 1 : 0;
      together.arrive_and_wait();
    }
  };
  std::vector<std::jthread> running(threads);
  for (int i = 0; i < threads; ++i) running[i] = std::jthread(work, i);
  running.clear();
  EXPECT_EQ(enough, threads * rounds);
}

}  // namespace
}  // namespace runner::test
