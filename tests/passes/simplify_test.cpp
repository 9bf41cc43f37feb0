#include "passes/rewriting.h"

// Common subexpressions, views and casts.
namespace runner::test {
namespace {

using enum DType;
using testing::IsEmpty;

class Simplify : public Rewriting {};
INSTANTIATE_ON_EACH_DEVICE(Simplify);

TEST_P(Simplify, ATransposedOuterProductIsAMultiplication) {
  const auto product = [&](const Dim& left, const Dim& right) {
    start(f32);
    return ops_for(
        op<ops::Transpose>(op<ops::Matmul>(input({2, 3, left}), input({right, "tokens"}))));
  };
  EXPECT_THAT(product(1, 1), testing::Not(testing::Contains("matmul")));
  EXPECT_THAT(product(2, 2), testing::Contains("matmul"));
}

TEST_P(Simplify, ComputesEqualNodesOnceUnderBothPaths) {
  const Value x = input({"tokens"});
  const Value first = graph.add(ops::Cumsum{}, {mul(x, 2)}, "first");
  const Value second = graph.add(ops::Cumsum{}, {mul(x, 2)}, "second");
  EXPECT_THAT(ops_for(add(first, second)), ElementsAre("mul", "cumsum", "add"));
  EXPECT_THAT(node("cumsum").merged, ElementsAre("second"));
}

TEST_P(Simplify, LeavesEachChainItsOwnSteps) {
  const Value x = input({"tokens"});
  graph.output("first", op<ops::Exp>(mul(x, 2)));
  EXPECT_THAT(ops_for(op<ops::Tanh>(mul(x, 2))), ElementsAre("mul", "exp", "mul", "tanh"));
}

TEST_P(Simplify, KeepsNodesThatDifferInANumberOrItsKind) {
  const Value x = input({"tokens"}, i32);
  EXPECT_THAT(ops_for(op<ops::Concat>(mul(x, 2), mul(x, 2.0), mul(x, 3), mul(x, 3))),
              ElementsAre("mul", "mul", "mul", "concat"));
}

TEST_P(Simplify, KeepsAResultThatIsOverwritten) {
  const Value x = input({3});
  const Value kept = mul(x, 2);
  const Value written = op<ops::Copy>(cast(mul(x, 2), f32), 1.0);
  EXPECT_THAT(ops_for(add(kept, written)), testing::Contains("cast"));
}

TEST_P(Simplify, JoinsViews) {
  const Value x = input({"batch", 3, 4});
  const Value turned = op(ops::Permute{{2, 0, 1}}, {op(ops::Transpose{0, 1}, {x})});
  const Value back = op(ops::Permute{{2, 1, 0}}, {turned});
  ops_for(op<ops::Exp>(reshape(reshape(back, {-1}), {"batch", 3, 4})));
  EXPECT_EQ(node("exp").inputs, rewritten.inputs);
}

TEST_P(Simplify, KeepsATransposeOfASquare) {
  ops_for(op<ops::Exp>(op<ops::Transpose>(input({3, 3}))));
  EXPECT_NE(node("exp").inputs, rewritten.inputs);
}

TEST_P(Simplify, DropsCastsThatChangeNothingAndKeepsThoseThatRound) {
  start(f16);
  EXPECT_THAT(ops_for(cast(cast(cast(input({5}), f16), f32), f16)), IsEmpty());
  start(f32);
  EXPECT_THAT(ops_for(cast(cast(input({5}), bf16), f32)), ElementsAre("cast", "cast"));
  start(f16);
  EXPECT_THAT(ops_for(cast(op<ops::Softmax>(cast(input({5}), f32)), f16)), ElementsAre("softmax"));
}

TEST_P(Simplify, ANumberThatIsCastStillPromotesAsATensor) {
  start(f16);
  const Value wide = op(ops::Cast{f32}, {0.1});
  EXPECT_THAT(ops_for(mul(input({}), wide)), ElementsAre("mul"));
}

TEST_P(Simplify, FoldsAScaleAndAShiftIntoAConvolution) {
  for (const DType type : {f32, f16}) {
    for (const bool biased : {false, true}) {
      start(type);
      const Value conv = op<ops::Conv2d>(input({"batch", 8, 5, 5}), weight({8, 8, 3, 3}),
                                         biased ? weight({8}) : Value());
      const Value scaled = mul(weight({1, 8, 1, 1}), sub(conv, weight({8, 1, 1})));
      EXPECT_THAT(ops_for(add(scaled, weight({8, 1, 1}))), ElementsAre("conv2d"));
    }
  }
}

TEST_P(Simplify, LeavesOtherFactorsOfAConvolution) {
  const auto conv = [&] { return op<ops::Conv2d>(input({1, 3, 3, 3}), weight({3, 3, 1, 1})); };
  EXPECT_THAT(ops_for(mul(conv(), weight({3}))), ElementsAre("conv2d", "mul"));
  start(f32);
  EXPECT_THAT(ops_for(mul(conv(), input({3, 1, 1}))), ElementsAre("conv2d", "mul"));
  start(f32);
  EXPECT_THAT(ops_for(sub(weight({3, 1, 1}), conv())), ElementsAre("conv2d", "sub"));
  start(f32);
  const Value shared = conv();
  EXPECT_THAT(ops_for(add(mul(shared, weight({3, 1, 1})), shared)),
              ElementsAre("conv2d", "mul", "add"));
}

TEST_P(Simplify, ABatchNormJoinsTheLinearBeforeItOrBecomesElementwise) {
  const auto norm = [&](const Value& x) {
    return op<ops::BatchNorm>(x, weight({8}), op<ops::Exp>(weight({8})), weight({8}), weight({8}));
  };
  start(f16);
  const Value rows =
      reshape(op<ops::Linear>(input({"batch", 3, 16}), weight({8, 16})), {"3*batch", 8});
  EXPECT_THAT(ops_for(reshape(norm(rows), {"batch", 3, 8})), ElementsAre("linear"));
  // Its channels are not the linear's.
  start(f16);
  EXPECT_THAT(ops_for(norm(op<ops::Linear>(input({"batch", 8, 16}), weight({8, 16})))),
              ElementsAre("linear", "mul", "add", "cast"));
  start(f32);
  const Value image = op<ops::Conv2d>(input({"batch", 4, 5, 5}), weight({8, 4, 1, 1}));
  EXPECT_THAT(ops_for(mul(norm(image), image)), ElementsAre("conv2d", "mul", "add", "mul"));
}

TEST_P(Simplify, AGroupNormAsOnnxFilesHaveIt) {
  start(f16);
  const Value groups = reshape(input({"batch", 12, 3, 5}), {"batch", 4, 45});
  const Value normed = op(ops::GroupNorm{4}, {groups, weight({4}), weight({4})});
  const Value scaled = mul(reshape(normed, {"batch", 12, 3, 5}), weight({12, 1, 1}));
  EXPECT_THAT(ops_for(add(weight({1, 12, 1, 1}), scaled)), ElementsAre("group_norm"));
  EXPECT_EQ(rewritten.values[node("group_norm").inputs[0]].type.shape.size(), 4);
  start(f32);
  const Value bare = op(ops::GroupNorm{2}, {input({"batch", 4, 4})});
  EXPECT_THAT(ops_for(mul(mul(add(bare, weight({4, 1})), weight({4, 1})), weight({4}))),
              ElementsAre("group_norm", "mul"));
}

TEST_P(Simplify, AConstantVectorIsALinearsBias) {
  const auto linear = [&] { return op<ops::Linear>(input({"tokens", 8}), weight({4, 8})); };
  EXPECT_THAT(ops_for(add(add(weight({4}), linear()), weight({4}))), ElementsAre("linear", "add"));
}

TEST_P(Simplify, AScaleStaysOutOfAWeightThatCannotHoldIt) {
  const auto constant = [&](const Shape& shape, float value) {
    return graph.constant(text("c{}", graph.constants().size()),
                          Tensor::from<float>(shape, {value}).cpu(f16));
  };
  for (const auto& [size, factor, folds] :
       {std::tuple(100.F, 10.F, true), {100.F, 1000.F, false}, {1e-3F, 1e-3F, false}}) {
    for (const bool is_norm : {false, true}) {
      start(f16);
      const Value x = mul(input({1, 1, 4, 4}), 1 / (size * std::max(factor, 1.F)));
      const Value y = op<ops::Conv2d>(x, constant({1, 1, 1, 1}, size));
      const Value scaled =
          is_norm ? op<ops::BatchNorm>(y, constant({1}, 0), constant({1}, 1), constant({1}, factor))
                  : mul(y, constant({1, 1, 1}, factor));
      EXPECT_EQ(ops_for(scaled).back() == "conv2d", folds) << size << " by " << factor;
    }
  }
}

TEST_P(Simplify, TwoNormsOfOneInputAreFoundInAnyOrder) {
  const Value x = input({"tokens", 8});
  const auto spread = [&] {
    return op(ops::Mean{std::vector<std::int64_t>{-1}, true}, {mul(x, x)});
  };
  std::vector<Value> norms{spread(), spread()};
  for (Value& own : norms) own = mul(mul(x, op<ops::Rsqrt>(add(own, 1e-6))), weight({8}));
  EXPECT_THAT(ops_for(add(norms[0], norms[1])), testing::Not(testing::Contains("mean")));
}

TEST_P(Simplify, ALayerNormFromMoments) {
  const Value x = input({"tokens", 8});
  const auto mean = [&](const Value& of) {
    return op(ops::Mean{std::vector<std::int64_t>{-1}, true}, {of});
  };
  const Value centre = mean(x);
  const Value variance = op<ops::Maximum>(0.0, sub(mean(mul(x, x)), mul(centre, centre)));
  const Value factor = mul(op<ops::Rsqrt>(add(variance, 1e-6)), weight({8}));
  EXPECT_THAT(ops_for(add(mul(sub(x, centre), factor), weight({8}))), ElementsAre("layer_norm"));
}

TEST_P(Simplify, TheSquareOfARootIsNotItsOperand) {
  const Value x = op<ops::Abs>(input({5}));
  const Value square = op<ops::Pow>(op<ops::Sqrt>(x), 2);
  EXPECT_THAT(ops_for(mul(square, op<ops::Sigmoid>(x))), testing::Contains("sqrt"));
}

TEST_P(Simplify, ANormWhoseWeightWaitsForAReaderOfItsSumRuns) {
  const Value sum = add(input({2, 4}), input({2, 4}));
  const Value old = op<ops::Exp>(input({4}));
  graph.output("norm", op<ops::RmsNorm>(sum, op<ops::Copy>(old, input({4}))));
  EXPECT_THAT(ops_for(mul(sum, old)), testing::Contains("rms_norm"));
}

}  // namespace
}  // namespace runner::test
