#include "passes/rewriting.h"

// Norms and activations that are written out, and their near misses.
namespace runner::test {
namespace {

using enum DType;
using testing::Contains;
using testing::Not;

class Recognise : public Rewriting {
 protected:
  Value rows(DType type) {
    start(type);
    return input({"batch", 16, 16});
  }
  Value mean(const Value& x, std::int64_t dim = -1, bool keepdim = true) {
    return op(ops::Mean{{{dim}}, keepdim}, {x});
  }
  Value inverse_root(const Value& x) { return op<ops::Rsqrt>(add(x, 1e-3)); }
  Value rms(const Value& x) { return mul(x, inverse_root(mean(op<ops::Pow>(x, 2)))); }
};
INSTANTIATE_ON_EACH_DEVICE(Recognise);

TEST_P(Recognise, RmsNormsInEachSpelling) {
  const std::vector<std::function<Value(const Value&)>> spellings{
      [&](const Value& x) { return rms(x); },
      [&](const Value& x) { return mul(weight({16}), cast(rms(cast(x, f32)), dtype)); },
      [&](const Value& x) {
        return cast(mul(rms(cast(x, f32)), add(1.0, cast(weight({16}), f32))), dtype);
      },
      [&](const Value& x) { return div(x, op<ops::Sqrt>(add(1e-3, mean(mul(x, x), 2)))); },
      [&](const Value& x) {
        return mul(mul(weight({1, 1, 16}), x), inverse_root(mean(mul(x, x))));
      },
      [&](const Value& x) { return mul(op<ops::Pow>(mean(mul(x, x)), -0.5), x); },
      [&](const Value& x) {
        return mul(x, inverse_root(op(ops::Unsqueeze{-1}, {mean(mul(x, x), -1, false)})));
      },
      [&](const Value& x) {
        return mul(x, inverse_root(div(op(ops::Sum{{{-1}}, true}, {mul(x, x)}), 16)));
      },
  };
  for (std::size_t i = 0; i < spellings.size(); ++i) {
    for (const DType type : {f32, f16, bf16}) {
      EXPECT_THAT(ops_for(spellings[i](rows(type))), ElementsAre("rms_norm")) << i;
    }
  }
  EXPECT_THAT(ops_for(rms(mul(rows(f32), 3))), ElementsAre("mul", "rms_norm"));
}

TEST_P(Recognise, ANormAnswersToThePathsOfItsSteps) {
  const Value x = rows(f32);
  const Value squares = graph.add(ops::Mul{}, {x, x}, "square");
  ops_for(graph.add(ops::Mul{}, {x, inverse_root(mean(squares))}, "scale"));
  EXPECT_EQ(node("rms_norm").path, "scale");
  EXPECT_THAT(node("rms_norm").merged,
              testing::UnorderedElementsAre("square", "mean", "add", "rsqrt"));
}

TEST_P(Recognise, LayerNormsInEachSpelling) {
  for (const DType type : {f32, f16}) {
    const Value x = cast(rows(type), f32);
    const Value spread = mean(op<ops::Pow>(sub(x, mean(x)), 2));
    const Value normed = div(sub(x, mean(x)), op<ops::Sqrt>(add(spread, 1e-3)));
    const Value scaled = mul(weight({16}), cast(normed, type));
    EXPECT_THAT(ops_for(add(scaled, weight({16}))), ElementsAre("layer_norm"));

    const Value y = rows(type);
    const Value variance = op(ops::Var{{{-1}}, true, 0}, {y});
    EXPECT_THAT(ops_for(mul(sub(y, mean(y)), inverse_root(variance))), ElementsAre("layer_norm"));
  }
}

TEST_P(Recognise, NoNormInANearMiss) {
  const std::vector<std::function<Value(const Value&)>> misses{
      [&](const Value& x) { return mul(x, inverse_root(mean(mul(x, x), 1))); },
      [&](const Value& x) {
        const Value square = op(ops::Select{}, {x});
        return mul(square, inverse_root(mean(mul(square, square), -1, false)));
      },
      [&](const Value& x) { return mul(x, inverse_root(mean(op<ops::Pow>(x, 4)))); },
      [&](const Value& x) { return mul(input(x.shape()), inverse_root(mean(mul(x, x)))); },
      [&](const Value& x) { return div(x, add(op<ops::Sqrt>(mean(mul(x, x))), 0.1)); },
      [&](const Value& x) { return div(x, add(mean(mul(x, x)), 1e-3)); },
      [&](const Value& x) {
        return mul(x, op<ops::Rsqrt>(op(ops::Add{100}, {mean(mul(x, x)), 1e-3})));
      },
      [&](const Value& x) {
        return mul(x, inverse_root(div(op(ops::Sum{{{-1}}, true}, {mul(x, x)}), 15)));
      },
      [&](const Value& x) {
        return mul(sub(x, mean(x)), inverse_root(op(ops::Var{{{-1}}, true, 1}, {x})));
      },
      [&](const Value& x) {
        const Value spread = mean(mul(x, x));
        return add(mul(x, inverse_root(spread)), spread);
      },
  };
  for (std::size_t i = 0; i < misses.size(); ++i) {
    EXPECT_THAT(ops_for(misses[i](rows(f32))), Not(Contains(testing::EndsWith("norm")))) << i;
  }
  const Value normed = rms(rows(f32));
  EXPECT_THAT(ops_for(mul(normed, weight({16, 1}))), ElementsAre("rms_norm", "mul"));
  const Value x = rows(f32);
  EXPECT_THAT(ops_for(rms(sub(x, mean(x, 1)))), ElementsAre("mean", "sub", "rms_norm"));
}

TEST_P(Recognise, AWeightBeyondF16KeepsItsNormInF32) {
  start(f16);
  Floats gains(64, 1);
  gains[0] = 7e4;
  Floats first_is_small(64, 1);
  first_is_small[0] = 1e-3;
  const Value x =
      mul(input({2, 64}), graph.constant("small", floats(context, first_is_small).cpu(f16)));
  const Value normed = mul(rms(cast(x, f32)), graph.constant("gains", floats(context, gains)));
  EXPECT_THAT(ops_for(cast(normed, f16)), ElementsAre("mul", "cast", "rms_norm", "cast"));
}

TEST_P(Recognise, Activations) {
  for (const DType type : {f32, f16}) {
    Value x = rows(type);
    const auto rising = [&](const Value& curve) { return add(1, curve); };
    EXPECT_THAT(ops_for(mul(mul(x, 0.5), rising(op<ops::Erf>(div(x, 1.4142135))))),
                ElementsAre("gelu"));
    x = rows(type);
    const Value cubic = add(x, mul(0.044715, op<ops::Pow>(x, 3.0)));
    EXPECT_THAT(ops_for(mul(0.5, mul(x, rising(op<ops::Tanh>(mul(0.7978845608, cubic)))))),
                ElementsAre("gelu"));
    EXPECT_EQ(node("gelu").op.as<ops::Gelu>().approximate, "tanh");
    x = rows(type);
    const Value fast = mul(mul(x, 0.7978845608), add(1.0, mul(mul(0.044715, x), x)));
    EXPECT_THAT(ops_for(mul(mul(0.5, x), rising(op<ops::Tanh>(fast)))), ElementsAre("gelu"));
    x = cast(rows(type), f32);
    EXPECT_THAT(ops_for(cast(mul(op<ops::Sigmoid>(x), x), type)), ElementsAre("silu"));
    x = rows(type);
    EXPECT_THAT(ops_for(div(x, rising(op<ops::Exp>(op<ops::Neg>(x))))), ElementsAre("silu"));
    x = rows(type);
    EXPECT_THAT(ops_for(div(1, rising(op<ops::Exp>(op<ops::Neg>(x))))), ElementsAre("sigmoid"));
    EXPECT_THAT(ops_for(op<ops::Clamp>(rows(type), 0)), ElementsAre("relu"));
    x = rows(type);
    EXPECT_THAT(ops_for(mul(x, div(op<ops::Clamp>(add(x, 3), 0, 6), 6))), ElementsAre("hardswish"));
    x = cast(rows(type), f32);
    const Value capped = op<ops::Clamp>(op<ops::Clamp>(add(x, 3), 0), Value(), 6);
    EXPECT_THAT(ops_for(cast(div(mul(x, capped), 6), type)), ElementsAre("hardswish"));
  }
}

TEST_P(Recognise, ActivationsWhoseConstantsAreRoundedTo16Bits) {
  for (const DType type : {f16, bf16}) {
    auto stored = [&, count = 0](float number) mutable {
      return graph.constant(text("{}{}", type, ++count),
                            Tensor::from({}, std::vector{number}).cpu(type));
    };
    Value x = rows(type);
    EXPECT_THAT(ops_for(mul(mul(x, add(1, op<ops::Erf>(div(x, stored(1.4142135F))))), 0.5)),
                ElementsAre("gelu"));
    x = rows(type);
    const Value cubic = add(x, mul(stored(0.044715F), op<ops::Pow>(x, 3.0)));
    EXPECT_THAT(ops_for(mul(mul(x, add(1, op<ops::Tanh>(mul(stored(0.79788456F), cubic)))), 0.5)),
                ElementsAre("gelu"));
    x = rows(type);
    EXPECT_THAT(ops_for(mul(mul(x, op<ops::Clamp>(add(x, 3), 0, 6)), stored(1.F / 6))),
                ElementsAre("hardswish"));
    x = rows(type);
    EXPECT_THAT(ops_for(mul(mul(x, add(1, op<ops::Erf>(div(x, stored(1.4F))))), 0.5)),
                Not(Contains("gelu")));
  }
}

TEST_P(Recognise, NoActivationInANearMiss) {
  Value x = rows(f32);
  EXPECT_THAT(ops_for(mul(mul(x, 0.5), add(1, op<ops::Erf>(div(x, 1.41))))), Not(Contains("gelu")));
  x = rows(f32);
  EXPECT_THAT(ops_for(mul(x, add(1, op<ops::Erf>(div(x, 1.4142135))))), Not(Contains("gelu")));
  x = rows(f32);
  EXPECT_THAT(ops_for(mul(x, div(op<ops::Clamp>(add(x, 3), 1, 6), 6))), Not(Contains("hardswish")));
  x = rows(f32);
  EXPECT_THAT(ops_for(mul(x, op<ops::Sigmoid>(mul(x, 1.702)))), Not(Contains("silu")));
  x = rows(f32);
  EXPECT_THAT(ops_for(div(x, add(1, op<ops::Exp>(x)))), Not(Contains("silu")));
  EXPECT_THAT(ops_for(op<ops::Clamp>(rows(f32), 0, 0.5)), ElementsAre("clamp"));
  EXPECT_THAT(ops_for(op<ops::Clamp>(rows(f32), Operand(), 0)), ElementsAre("clamp"));
}

}  // namespace
}  // namespace runner::test
