#include <gtest/gtest.h>

#include "src/base/buckets.h"
#include "src/kernels/cuda/gemm/sm90/selection.h"

#if RUNNER_WITH_CUDA
namespace runner::cuda::sm90 {
namespace {

constexpr std::int64_t multiprocessors = 132;

TEST(GemmSelection, AllRowsOfABucketTakeOneKernel) {
  for (const bool needs_own_epilogue : {false, true}) {
    const auto takes_split_k = [&](std::int64_t rows) {
      return split_k_is_fastest({rows, 3072, 768, multiprocessors}, needs_own_epilogue);
    };
    EXPECT_TRUE(takes_split_k(128));
    EXPECT_FALSE(takes_split_k(1024));
    for (std::int64_t rows = 7; rows <= 1024; ++rows)
      EXPECT_EQ(takes_split_k(rows), takes_split_k(fine_bucket(rows))) << rows;
  }
}

TEST(GemmSelection, AnEmptyTileIsNotWorthAnotherWave) {
  // Five row tiles fit in one wave. Clusters of two would round them up to six, which do not.
  EXPECT_EQ(persistent_tilings({556, 3072, 2048, multiprocessors})[0].cluster, 1);
  EXPECT_EQ(persistent_tilings({512, 16384, 2048, multiprocessors})[0].cluster, 2);
}

TEST(GemmSelection, NoBlockOfAClusterIsLeftWithoutAKStep) {
  for (const Tiling& tiling : split_k_tilings({8, 64, 130, multiprocessors}))
    EXPECT_LE(tiling.cluster, 3);
}

}  // namespace
}  // namespace runner::cuda::sm90
#endif
