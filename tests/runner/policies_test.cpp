#include <gtest/gtest.h>

#include <set>

#include "src/base/arithmetic.h"
#include "src/kernels/cuda/policy/attention.h"
#include "src/kernels/cuda/policy/gemm.h"

#if RUNNER_WITH_CUDA
namespace runner::cuda::policy {
namespace {

constexpr std::int64_t multiprocessors = 132;
constexpr int shared_bytes = 227 * 1024;

GemmSizes gemm(std::int64_t rows, std::int64_t columns, std::int64_t k) {
  return {rows, columns, k, 1, multiprocessors};
}

TEST(Policies, AnEmptyTileIsNotWorthAnotherWave) {
  const auto cost_of_clusters = [](const GemmSizes& sizes) {
    const std::vector<Tiling> all = tilings(GemmKernel::wide, sizes);
    return std::ranges::find(all, 2, &Tiling::cluster)->cost / all[0].cost;
  };
  // Five row tiles fit in one wave. Clusters of two would round them up to six, which do not.
  EXPECT_GT(cost_of_clusters(gemm(556, 3072, 2048)), 1.2);
  EXPECT_LT(cost_of_clusters(gemm(512, 16384, 2048)), 1.05);
}

TEST(Policies, NoBlockIsLeftWithoutAKStep) {
  for (const Tiling& tiling : tilings(GemmKernel::narrow, gemm(8, 64, 130)))
    EXPECT_LE(tiling.splits, 3);
  for (std::int64_t k = 8; k < 9000; k += 56) {
    const GemmSizes sizes = gemm(100, 256, k);
    for (const Tiling& tiling : tilings(GemmKernel::tiles, sizes)) {
      const auto each = divide_up<std::int64_t>(sizes.k_steps(), tiling.splits);
      ASSERT_LT(each * (tiling.splits - 1), sizes.k_steps()) << k;
    }
  }
}

TEST(Policies, EachGemmChoiceHasItsOwnNameAndFitsAnSm) {
  GemmSizes sizes = gemm(5000, 1000, 4096);
  for (const bool residual : {false, true}) {
    sizes.residual = residual;
    std::set<std::string> names;
    for (const Tiling& tiling : tilings(GemmKernel::tiles, sizes)) {
      EXPECT_TRUE(names.insert(tiling.choice().name).second);
      EXPECT_EQ(tiling_of(GemmKernel::tiles, sizes, tiling.choice()).choice(), tiling.choice());
      EXPECT_LE(TileMemory(sizes, tiling).bytes, shared_bytes);
    }
    EXPECT_GT(names.size(), 16);
  }
  EXPECT_THROW(tiling_of(GemmKernel::tiles, sizes, {"7x7", {7, 7}}), Error);
}

TEST(Policies, TheStoredChoicesOfFormat1AreStillKnown) {
  GemmSizes sizes{50000, 256, 64, 9, multiprocessors};
  sizes.residual = true;
  for (const std::vector<std::int64_t>& tile : {std::vector<std::int64_t>{128, 128},
                                                {192, 128},
                                                {64, 128},
                                                {128, 64},
                                                {256, 64},
                                                {64, 64}}) {
    EXPECT_EQ(tiling_of(GemmKernel::tiles, sizes, {"", tile}).choice().name,
              text("{}x{}", tile[0], tile[1]));
  }
  EXPECT_EQ(tiling_of(GemmKernel::small_conv, sizes, {"", {1, 4}}).choice().name, "64x32_split4");
  EXPECT_EQ(tiling_of(GemmKernel::wide, sizes, {"", {128, 1, 2}}).choice().name,
            "columns128_turns_cluster2");
  EXPECT_EQ(tiling_of(GemmKernel::narrow, sizes, {"", {64, 3}}).choice().name, "columns64_splits3");
}

TEST(Policies, EveryHeadUpTo512HasATileThatFitsAnSm) {
  for (std::int64_t size = 8; size <= 512; size += 8) {
    for (const int bias_bytes : {0, 2}) {
      const AttentionSizes sizes{8, 1000, 1000, size, size, 0, multiprocessors, bias_bytes};
      EXPECT_EQ(tilings(sizes).empty(), bias_bytes > 0 && size > 256) << size;
      for (const AttentionTiling& tiling : tilings(sizes))
        EXPECT_LE(AttentionMemory(sizes, attention_tiles.at(tiling.index)).bytes, shared_bytes);
    }
  }
}

}  // namespace
}  // namespace runner::cuda::policy
#endif
