#include <gtest/gtest.h>

#include "runner/runner.h"
#include "support/devices.h"

namespace runner::test {
namespace {

TEST(Tf32, MakesAttentionCoarserOnlyIfItIsAllowed) {
  SKIP_WITHOUT_GPU();
  for (const std::int64_t size : {64, 128}) {
    const Tensor x = Tensor::host(DType::f32, {1, 2, 100, size});
    random_fill(x, 1);
    Graph graph;
    const Value input = graph.input("x", DType::f32, {1, 2, 100, size});
    graph.output("y", graph.add(ops::Attention{.scale = 0.03}, {input, input, input}));
    const auto result = [&](Device device, bool tf32) {
      return OpsRunner(Context({.device = device, .tf32 = tf32}), graph).run({x})[0].cpu();
    };
    const Tensor expected = result(Device::cpu(), false);
    EXPECT_LT(relative_error(result(Device::cuda(), false), expected), 1e-5);
    const double coarse = relative_error(result(Device::cuda(), true), expected);
    EXPECT_GT(coarse, 1e-5);
    EXPECT_LT(coarse, 2e-3);
  }
}

}  // namespace
}  // namespace runner::test
