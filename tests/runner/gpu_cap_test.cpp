#include "src/device/gpu_cap.h"

#include "runner/fixtures.h"

namespace runner::test {
namespace {

TEST(GpuCap, GivesAHopperCardAnotherGpusLimitsUnderAnotherName) {
  const GpuInfo card{.name = "H100", .compute_capability = 90, .block_shared_bytes = 227 << 10};
  const GpuInfo capped = gpu::Cap::named("sm_89").applied_to(card);
  EXPECT_EQ(capped.name, "H100 capped to sm_89");
  EXPECT_EQ(capped.compute_capability, 89);
  EXPECT_EQ(capped.block_shared_bytes, 99 << 10);
}

TEST(GpuCap, RefusesOtherCardsAndUnknownNames) {
  EXPECT_ERROR(gpu::Cap::named("sm_80").applied_to({.name = "L4", .compute_capability = 89}),
               Code::argument, "OPSRUNNER_GPU_CAP", "L4 is sm_89");
  EXPECT_ERROR(gpu::Cap::named("80"), Code::argument, "'80'", "sm_80, sm_86");
}

TEST(GpuCap, HeadsOf256StayOnTensorCoresInAnySharedMemory) {
  SKIP_WITHOUT_GPU();
  Graph graph;
  const Value heads = graph.input("x", DType::f16, {2, 4, 300, 256});
  graph.output("y", graph.add(ops::Attention{}, {heads, heads, heads}));
  const Plan plan = OpsRunner(Context({.device = Device::cuda()}), graph).setup_for({});
  EXPECT_THAT(plan.kernels()[0].kernel,
              testing::AnyOf("cuda.attention_tiled", "cuda.attention_persistent"));
}

}  // namespace
}  // namespace runner::test
