#include "passes/random_graph.h"
#include "passes/rewriting.h"
#include "passes/sources.h"
#include "src/kernels/cuda/jit/compiler.h"

// Which nodes make a region of rows. tests/ops/cases/row_regions.cpp has the kernel's results.
namespace runner::test {
namespace {

using enum DType;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class RowRegions : public Rewriting {
 protected:
  Value tokens() { return input({"batch", "tokens", 32}); }
  Value norm(const Value& x) { return op(ops::LayerNorm{}, {x, weight({32})}); }
  Value roll(const Value& x, std::int64_t by) {
    return op(ops::Concat{1},
              {op(ops::Narrow{1, by, x.dim(1) - by}, {x}), op(ops::Narrow{1, 0, by}, {x})});
  }
  Value modulated(const Value& x) { return mul(norm(x), add(input({"batch", 1, 32}), 1)); }

  /// Checks the values, and returns each region's steps with its number of outputs.
  std::vector<std::string> regions(const Value& result) {
    ops_for(result);
    std::vector<std::string> all;
    for (const FlatNode& own : after_passes(context, graph).nodes) {
      if (own.op.name != ops::RowRegion::name) continue;
      std::vector<std::string> steps;
      for (const Region::Step& step : own.op.region->steps) steps.push_back(step.op.name);
      all.push_back(text("{} -> {}", join(steps, " "), own.outputs.size()));
    }
    return all;
  }
};
INSTANTIATE_ON_EACH_DEVICE(RowRegions);

TEST_P(RowRegions, ANormTakesInItsNeighboursAndStoresWhatOthersRead) {
  const Value sum = add(tokens(), mul(tokens(), weight({32})));
  const Value later = op<ops::Linear>(modulated(sum), weight({32, 32}));
  EXPECT_THAT(regions(add(later, sum)), ElementsAre("mul add layer_norm add mul -> 2"));
}

TEST_P(RowRegions, AValueThatIsReadEarlierStaysOutside) {
  const Value sum = add(tokens(), tokens());
  const Value earlier = op<ops::Linear>(sum, weight({32, 32}));
  EXPECT_THAT(regions(mul(norm(sum), earlier)), ElementsAre("layer_norm mul -> 1"));
}

TEST_P(RowRegions, OneKernelOrANormOfASumNeedsNone) {
  EXPECT_THAT(regions(norm(add(tokens(), tokens()))), IsEmpty());
  EXPECT_THAT(regions(roll(tokens(), 2)), IsEmpty());
  EXPECT_THAT(regions(norm(op(ops::Transpose{0, 1}, {tokens()}))), IsEmpty());
}

TEST_P(RowRegions, RowsMustHaveAStaticLength) {
  EXPECT_THAT(regions(mul(op<ops::Softmax>(input({"batch", "tokens"})), 2)), IsEmpty());
}

TEST_P(RowRegions, CopiesOfRowsVanish) {
  const Value image = norm(input({"batch", 6, 32}));
  const Value windows = op(ops::Transpose{1, 2}, {reshape(roll(image, 1), {"batch", 2, 3, 32})});
  EXPECT_THAT(regions(reshape(windows, {"batch", 6, 32})),
              ElementsAre("layer_norm roll_rows reshape_rows select_rows reshape_rows -> 1"));
}

TEST_P(RowRegions, NothingIsStoredBeforeAMoveThatSkipsRows) {
  const Value first = norm(tokens());
  const Value second = modulated(op(ops::Slice{.dim = 1, .step = 2}, {first}));
  const Value pooled = op(ops::Sum{{{1}}, true}, {second});
  EXPECT_THAT(regions(add(op<ops::Linear>(pooled, weight({32, 32})), first)),
              ElementsAre("layer_norm add mul -> 1"));
}

TEST_P(RowRegions, AValueThatIsReadInTwoFramesIsLoadedTwice) {
  const Value x = op<ops::Tanh>(tokens());
  EXPECT_THAT(regions(norm(add(x, op(ops::Pad{{0, 0, 1, -1}}, {x})))),
              ElementsAre("pad_rows add layer_norm -> 1"));
}

TEST_P(RowRegions, TheOverflowProbeNamesTheNodeInside) {
  const Value huge = graph.add(ops::Mul{}, {tokens(), 3e38}, "huge");
  graph.output("y", modulated(huge));
  const Context watched({.device = device(), .overflow = Overflow::stop});
  const TensorList inputs{random(watched, f32, {2, 7, 32}, 1), random(watched, f32, {2, 1, 32}, 2)};
  EXPECT_ERROR(OpsRunner(watched, graph).run(inputs), Code::probe, "huge");
}

TEST_P(RowRegions, TheOverflowProbeChangesNoBit) {
  const auto wide = [&] { return input({"batch", 768}); };
  const Value normed = op(ops::LayerNorm{}, {add(mul(wide(), wide()), wide()), weight({768})});
  graph.output("y", mul(op(ops::Softmax{}, {mul(normed, wide())}), 3));
  const Context watched({.device = device(), .overflow = Overflow::stop});
  TensorList inputs;
  for (int seed = 0; seed < 4; ++seed) inputs.push_back(random(context, f32, {33, 768}, seed));
  EXPECT_EQ(relative_error(OpsRunner(watched, graph).run(inputs)[0],
                           OpsRunner(context, graph).run(inputs)[0]),
            0);
}

#if RUNNER_WITH_CUDA
TEST(Nvrtc, CompilesTheRegionsOfRandomGraphsWithoutAGpu) {
  if (!library_info(Library::nvrtc).available) GTEST_SKIP() << "needs NVRTC";
  std::set<std::string> wanted{"softmax",          "layer_norm", "rms_norm", "mean",
                               "rotary_embedding", "roll_rows",  "pad_rows", "select_rows"};
  for (std::uint64_t seed = 0; seed < 200 && !wanted.empty(); ++seed) {
    const Graph graph = RandomGraph(seed).graph;
    std::size_t found = 0;
    for (const FlatNode& node : after_passes(Context({.device = Device::cpu()}), graph).nodes) {
      if (node.op.name != ops::RowRegion::name) continue;
      for (const Region::Step& step : node.op.region->steps) found += wanted.erase(step.op.name);
    }
    if (found == 0) continue;
    const std::vector<std::string> sources = sources_of(graph, 3);
    EXPECT_EQ(sources, sources_of(graph, 9));
    for (const std::string& source : sources) {
      if (source.find("row_region(") == std::string::npos) continue;
      EXPECT_THAT(jit::compile(source, 90, nullptr), HasSubstr("row_region"));
    }
  }
  EXPECT_THAT(wanted, IsEmpty());
}
#endif

}  // namespace
}  // namespace runner::test
