#include <array>
#include <random>

#include "passes/rewriting.h"

// Values that follow from positions and sizes, steps that change nothing, and broadcasts.
namespace runner::test {
namespace {

using enum DType;
using testing::Contains;
using testing::IsEmpty;

class Positions : public Rewriting {
 protected:
  Value range(const Dim& length, const Dim& start = 0) {
    return op(ops::Arange{start, start + length}, {});
  }
  Value full(const Dims& shape, double number, DType type) {
    return op(ops::Full{shape, number, type}, {});
  }
  Value expand(const Value& x, const Dims& shape) { return op(ops::Expand{shape}, {x}); }
  Value narrow(const Value& x, std::int64_t dim, const Dim& start, const Dim& length) {
    return op(ops::Narrow{dim, start, length}, {x});
  }
  Value integers(const Shape& shape, const std::vector<std::int64_t>& values) {
    return graph.constant(text("c{}", graph.constants().size()),
                          Tensor::from<std::int64_t>(shape, values));
  }
};
INSTANTIATE_ON_EACH_DEVICE(Positions);

TEST_P(Positions, ArithmeticOnARangeIsARange) {
  input({"tokens"});
  EXPECT_THAT(ops_for(sub(mul(range("tokens"), 3), 1)), ElementsAre("arange"));
  EXPECT_EQ(node("arange").op.as<ops::Arange>().step, 3);
}

TEST_P(Positions, ALookupAtABufferOfPositionsIsAView) {
  const Value x = input({"batch", "tokens", 4});
  const Value buffer = integers({1, 9}, {0, 1, 2, 3, 4, 5, 6, 7, 8});
  const Value places = expand(narrow(buffer, 1, 0, "tokens"), {"batch", "tokens"});
  EXPECT_THAT(ops_for(add(x, op<ops::Embedding>(places, weight({9, 4})))), ElementsAre("add"));
}

TEST_P(Positions, ALookupAtOtherNumbersStays) {
  const Value x = input({"tokens", 4});
  const Value buffer = integers({9}, {0, 1, 2, 3, 4, 5, 7, 6, 8});
  const Value rows = op<ops::Embedding>(narrow(buffer, 0, 0, "tokens"), weight({9, 4}));
  EXPECT_THAT(ops_for(add(x, rows)), ElementsAre("embedding", "add"));
}

TEST_P(Positions, AnIndexBeyondItsSourceStaysAFault) {
  graph.output("y", op<ops::IndexSelect>(input({3}), range(2, 2)));
  const OpsRunner runner(context, graph);
  EXPECT_THAT([&] { return runner.run({random(context, f32, {3}, 1)}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("index_select")));
}

TEST_P(Positions, ARangeBeyondATableIsRefusedEvenIfTheTableIsAllAlike) {
  input({"tokens"});
  graph.output(
      "y", graph.add(ops::IndexSelect{}, {integers({4}, {0, 0, 0, 0}), range("tokens")}, "types"));
  const OpsRunner runner(context, graph);
  EXPECT_NO_THROW(static_cast<void>(runner.setup_for({{"tokens", 4}})));
  EXPECT_THAT([&] { return runner.setup_for({{"tokens", 5}}); },
              testing::ThrowsMessage<Error>(testing::StartsWith("types: its positions")));
}

TEST_P(Positions, ALookupOfNothingIsNeverOutOfRange) {
  dims = {{"past", 5}, {"tokens", 0}};
  const Value x = input({"tokens", 3});
  input({"past"});
  graph.output("late", op<ops::Embedding>(range("tokens", "past"), weight({4, 3})));
  graph.output("bad", op<ops::Embedding>(expand(integers({1}, {9}), {"tokens"}), weight({4, 3})));
  EXPECT_THAT(ops_for(op<ops::IndexSelect>(x, full({"tokens"}, 0, i64))), Contains("index_select"));
}

TEST_P(Positions, AMaskThatIsGatheredAtEachPlaceIsItself) {
  const Value mask = input({"batch", "tokens"});
  const Value rows = mul(reshape(range("batch"), {"batch", 1}), range(1, "tokens"));
  const Value flat = add(rows, range("tokens"));
  const Value index = op<ops::Where>(op<ops::Lt>(range("tokens"), range(1, "tokens")), flat, -1);
  EXPECT_THAT(ops_for(op<ops::IndexSelect>(reshape(mask, {-1}), reshape(index, {-1}))), IsEmpty());
}

TEST_P(Positions, PositionsThatRiseByOneHoldOneSequence) {
  const Value x = input({"tokens"});
  const Value before = op<ops::Concat>(sub(range(1), 1), range("tokens"));
  const Value steps = sub(narrow(before, 0, 1, "tokens"), narrow(before, 0, 0, "tokens"));
  const Value sequence = op<ops::Cumsum>(op<ops::Ne>(steps, 1));
  EXPECT_THAT(ops_for(op<ops::Where>(op<ops::Eq>(sequence, 0), op<ops::Exp>(x), 0.0)),
              ElementsAre("exp"));
}

TEST_P(Positions, IntegersThatMayWrapAreComputed) {
  const Value x = input({"tokens"});
  const Value wrapped = mul(cast(range("tokens"), i32), 1 << 30);
  EXPECT_THAT(ops_for(op<ops::Where>(op<ops::Ge>(wrapped, 0), x, 0.0)), Contains("ge"));
}

TEST_P(Positions, NeutralStepsGo) {
  const Value x = input({"tokens", 4});
  const Value ones = full({"tokens", 4}, 1, f32);
  EXPECT_THAT(ops_for(op<ops::Exp>(sub(div(mul(ones, x), 1), sub(ones, 1.0)))), ElementsAre("exp"));
}

TEST_P(Positions, AddingZeroStaysWhereItChangesMinusZero) {
  EXPECT_THAT(ops_for(add(input({5}), 0.0)), ElementsAre("add"));
  start(f32);
  EXPECT_THAT(ops_for(op(ops::Add{2}, {0.0, input({5})})), ElementsAre("add"));
  start(f32);
  EXPECT_THAT(ops_for(add(op<ops::Linear>(input({5}), weight({3, 5})), 0.0)),
              ElementsAre("linear"));
}

TEST_P(Positions, AnOpWorksOnWhatIsExpanded) {
  const Value x = input({"batch", 3, "tokens"});
  const Value wide = op<ops::Transpose>(expand(input({"tokens", 1}), {"batch", "tokens", 3}));
  ops_for(add(x, op<ops::Exp>(wide)));
  EXPECT_EQ(rewritten.values[node("exp").outputs[0]].type.shape, (Dims{1, 1, "tokens"}));
}

TEST_P(Positions, ALinearNeedsNoFlatTokens) {
  const Value flat =
      op<ops::Linear>(reshape(input({"batch", "tokens", 4}), {-1, 4}), weight({6, 4}));
  const Value y = op<ops::Relu>(reshape(flat, {"batch", "tokens", 6}));
  ops_for(y);
  EXPECT_EQ(node("relu").inputs, node("linear").outputs);
}

/// Random steps on ranges and constants, each of which is an output.
class RandomPositions {
 public:
  explicit RandomPositions(std::uint64_t seed) : engine_(seed) {
    values_.push_back(graph.input("x", i64, {"m", "n"}));
    for (int count = 0; count < 24; ++count) {
      const Value value = step(values_[values_.size() - 1 - pick(std::min(count + 1, 5))]);
      if (!value) continue;
      values_.push_back(value);
      graph.output(text("y{}", count), value);
    }
  }

  Graph graph;

 private:
  std::int64_t pick(std::size_t count) { return static_cast<std::int64_t>(engine_() % count); }
  Dim size() { return Dims{"m", "n", "n", 1, 3, "n+1"}[pick(6)]; }

  Value source() {
    const Dim length = size();
    const Dim start = Dims{0, 0, 1, -1, "n", "-n"}[pick(6)];
    const std::int64_t step = std::array{1, 1, -1, 2}.at(pick(4));
    const Value line =
        pick(5) == 0
            ? graph.add(
                  ops::Full{{length}, static_cast<double>(pick(3)), pick(2) == 0 ? i64 : boolean},
                  {})
            : graph.add(ops::Arange{start, start + step * length, step}, {});
    return graph.add(ops::Reshape{pick(2) == 0 ? Dims{length, 1} : Dims{1, length}}, {line});
  }

  /// Something that broadcasts with the value.
  Operand partner(const Value& x) {
    for (int attempt = pick(4) == 0 ? 9 : 0; attempt < 9; ++attempt) {
      const Value other = pick(2) == 0 ? source() : values_[pick(values_.size())];
      const auto fits = [](const Dim& a, const Dim& b) { return a == b || a == 1 || b == 1; };
      if (std::ranges::equal(x.shape(), other.shape(), fits)) return other;
    }
    return pick(4) - 1;
  }

  Value whole(const Value& x) { return x.dtype() == i64 ? x : graph.add(ops::Cast{i64}, {x}); }

  /// Each value is a matrix of integers or of bool.
  Value step(const Value& x) {
    const std::int64_t axis = pick(2);
    const Dims shape = x.shape();
    switch (pick(13)) {
      case 0:
        return source();
      case 1:
        return graph.add(ops::Transpose{}, {x});
      case 2:
        return graph.add(ops::Expand{{shape[0] == 1 ? size() : shape[0], shape[1]}}, {x});
      case 3:
        return graph.add(ops::Reshape{{1, shape[0] * shape[1]}}, {x});
      case 4:
        return graph.add(ops::Slice{axis, pick(3) - 1, std::nullopt, 1 + pick(2)}, {x});
      case 5:
        return graph.add(ops::Concat{axis}, {whole(x), graph.add(ops::Add{}, {whole(x), pick(4)})});
      case 6:
        return graph.add(ops::Cumsum{axis}, {x});
      case 7:
        return graph.add(ops::Cast{std::array{i64, i32, boolean}.at(pick(3))}, {x});
      case 8:
        return graph.add(ops::Where{}, {graph.add(ops::LogicalNot{}, {x}), x, partner(x)});
      case 9:
        return graph.add(ops::IndexSelect{axis}, {x, graph.add(ops::Arange{0, shape[axis]}, {})});
      case 10:
        return graph.add(
            Op(std::array{"eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or"}.at(
                pick(8))),
            {x, partner(x)});
      default:
        const Operand other = partner(x);
        const auto* value = std::get_if<Value>(&other.held);
        return graph.add(Op(std::array{"add", "sub", "mul"}.at(pick(3))),
                         {whole(x), value != nullptr ? Operand(whole(*value)) : other});
    }
  }

  std::mt19937_64 engine_;
  std::vector<Value> values_;
};

TEST(RandomFormulas, GiveTheSameElementsAtEverySize) {
  const Context context({.device = Device::cpu()});
  const Context plain({.device = Device::cpu(), .fuse = false});
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    const Graph graph = RandomPositions(seed).graph;
    after_passes(context, graph);
    const OpsRunner simplified(context, graph);
    const OpsRunner written(plain, graph);
    for (const Shape& shape : {Shape{0, 2}, Shape{2, 0}, Shape{1, 1}, Shape{3, 1}, Shape{2, 5}}) {
      const Tensor x = Tensor::host(i64, shape);
      random_fill(x, seed, {.low = -2, .high = 3});
      const TensorList wanted = written.run({x});
      const TensorList found = simplified.run({x});
      for (std::size_t i = 0; i < wanted.size(); ++i) {
        ASSERT_EQ(found[i].shape(), wanted[i].shape()) << "seed " << seed << ", output " << i;
        ASSERT_EQ(found[i].to_vector<std::int64_t>(), wanted[i].to_vector<std::int64_t>())
            << "seed " << seed << ", output " << i << ", at " << to_string(shape);
      }
    }
  }
}

}  // namespace
}  // namespace runner::test
