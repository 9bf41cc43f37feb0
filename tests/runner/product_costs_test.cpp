#include <gtest/gtest.h>

#include "src/base/buckets.h"
#include "src/kernels/cuda/gemm/sm90/selection.h"

#if RUNNER_WITH_CUDA
namespace runner::cuda::hopper {
namespace {

constexpr std::int64_t multiprocessors = 132;

TEST(ProductCosts, AllRowsOfABucketTakeOneKernel) {
  for (const bool beyond_library : {false, true}) {
    const auto narrow = [&](std::int64_t rows) {
      return narrow_is_fastest({rows, 3072, 768, multiprocessors}, beyond_library);
    };
    EXPECT_TRUE(narrow(128));
    EXPECT_FALSE(narrow(1024));
    for (std::int64_t rows = 7; rows <= 1024; ++rows)
      EXPECT_EQ(narrow(rows), narrow(fine_bucket(rows))) << rows;
  }
}

TEST(ProductCosts, AnEmptyTileIsNotWorthAnotherWave) {
  // Five rows of tiles fill one wave, and the six that pairs of blocks would need do not.
  EXPECT_EQ(wide_tilings({556, 3072, 2048, multiprocessors})[0].cluster, 1);
  EXPECT_EQ(wide_tilings({512, 16384, 2048, multiprocessors})[0].cluster, 2);
}

TEST(ProductCosts, NoBlockOfAClusterIsLeftWithoutAStep) {
  for (const Tiling& tiling : narrow_tilings({8, 64, 130, multiprocessors}))
    EXPECT_LE(tiling.cluster, 3);
}

}  // namespace
}  // namespace runner::cuda::hopper
#endif
