#include "passes/flat.h"
#include "runner/fixtures.h"
#include "src/ops/fused/private_ops.h"
#include "src/ops/fused/region.h"

// Which ops become chains. It needs no GPU.
namespace runner::test {
namespace {

using testing::IsEmpty;

class ChainFinding : public testing::Test {
 protected:
  /// The names of each chain's ops.
  [[nodiscard]] std::vector<std::string> chains() const {
    std::vector<std::string> found;
    for (const FlatNode& node : after_passes(context, graph).nodes) {
      if (node.op.name != ops::Chain::name) continue;
      std::vector<std::string> names;
      names.reserve(node.parts.size());
      for (const FlatNode& part : node.parts) names.push_back(part.op.name);
      found.push_back(join(names, " "));
    }
    return found;
  }

  Context context{{.device = Device::cpu()}};
  Graph graph;
  Value x = graph.input("x", DType::f16, {"n", 8});
  Value row = graph.input("row", DType::f16, {8});
};

TEST_F(ChainFinding, TakesDiamondsAndFusedParts) {
  const Value shared = graph.add(ops::Add{}, {x, row});
  const Value gated = graph.add(ops::Mul{}, {graph.add(ops::Silu{}, {shared}), x});
  const Value positive = graph.add(ops::Gt{}, {shared, 0});
  graph.output("y", graph.add(ops::Where{}, {positive, gated, shared}));
  EXPECT_THAT(chains(), ElementsAre("add gated gt where"));
}

TEST_F(ChainFinding, EndsWhereAnotherOpOrTheCallerReads) {
  const Value kept = graph.add(ops::Abs{}, {graph.add(ops::Neg{}, {x})});
  graph.output("kept", kept);
  const Value turned = graph.add(ops::Transpose{}, {graph.add(ops::Exp{}, {kept})});
  graph.output("y", graph.add(ops::Sin{}, {graph.add(ops::Cos{}, {turned})}));
  EXPECT_THAT(chains(), ElementsAre("neg abs", "cos sin"));
}

TEST_F(ChainFinding, LeavesCostlyWorkOnASmallerTensorOutside) {
  const Value wave = graph.add(ops::Sin{}, {graph.add(ops::Neg{}, {row})});
  graph.output("y", graph.add(ops::Mul{}, {x, graph.add(ops::Add{}, {wave, 1})}));
  EXPECT_THAT(chains(), ElementsAre("neg sin add"));
}

TEST_F(ChainFinding, ReadsAStateBeforeItIsWritten) {
  const Value state = graph.state("state", DType::f16, {"n", 8});
  const Value old = graph.add(ops::Neg{}, {state});
  const Value next = graph.add(ops::Copy{}, {state, x});
  graph.output("y", graph.add(ops::Abs{}, {graph.add(ops::Add{}, {old, next})}));
  EXPECT_THAT(chains(), ElementsAre("add abs"));
}

TEST_F(ChainFinding, LeavesAnOpThatAUsersKernelServes) {
  graph.output("y", graph.add(ops::Abs{}, {graph.add(ops::Neg{}, {x})}));
  KernelDef kernel = same_kernel(Device::cpu());
  kernel.op = "neg";
  context.register_kernel(kernel);
  EXPECT_THAT(chains(), IsEmpty());
}

TEST_F(ChainFinding, BoundsTheStepsAndTheInputs) {
  constexpr std::size_t pieces = 100;
  Value value = x;
  for (std::size_t i = 0; i < pieces * Region::most_steps; ++i)
    value = graph.add(ops::Maximum{}, {value, value});
  graph.output("long", value);
  EXPECT_EQ(chains().size(), pieces);

  Value sum = x;
  Value scaled = x;
  for (int i = 0; i < 30; ++i) {
    sum = graph.add(ops::Add{}, {sum, graph.input(text("term{}", i), DType::f16, {8})});
    scaled = graph.add(ops::Mul{}, {scaled, i});
  }
  graph.output("sum", sum);
  graph.output("scaled", scaled);
  // Seven terms fit beside the sum so far, and fifteen numbers beside the product.
  EXPECT_EQ(chains().size(), pieces + 5 + 2);
}

TEST_F(ChainFinding, TheProbesGetChainsThatTheyCanJudge) {
  const Value scaled = graph.add(ops::Mul{}, {graph.add(ops::Tanh{}, {x}), 127});
  graph.output("y", graph.add(ops::Round{}, {scaled}));
  graph.output("z", graph.add(ops::Neg{}, {graph.add(ops::Exp{}, {x})}));
  EXPECT_THAT(chains(), ElementsAre("tanh mul round", "exp neg"));
  context = Context({.device = Device::cpu(), .verify = true});
  EXPECT_THAT(chains(), ElementsAre("mul round", "exp neg"));
  context = Context({.device = Device::cpu(), .overflow = Overflow::warn});
  EXPECT_THAT(chains(), IsEmpty());
}

}  // namespace
}  // namespace runner::test
