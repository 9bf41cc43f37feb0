#include "passes/rewriting.h"

// Rotary embeddings, attention and its masks that are written out, and their near misses.
namespace runner::test {
namespace {

using enum DType;
using testing::Contains;
using testing::Not;

constexpr double infinity = std::numeric_limits<double>::infinity();

class RecogniseAttention : public Rewriting {
 protected:
  Value heads(const Dim& count = 4, const Dim& tokens = "tokens") {
    return input({"batch", count, tokens, 16});
  }
  Value columns(const Value& x, std::int64_t start, std::int64_t end, std::int64_t step = 1) {
    return op(ops::Slice{-1, start, end, step}, {x});
  }
  Value concat(const Value& a, const Value& b) { return op(ops::Concat{-1}, {a, b}); }
  Value interleave(const Value& a, const Value& b) {
    Dims shape = a.shape();
    shape.back() = 2 * shape.back();
    return reshape(concat(op(ops::Unsqueeze{-1}, {a}), op(ops::Unsqueeze{-1}, {b})), shape);
  }
  Value turned(const Value& x, const Value& partners) {
    const Dims table{"tokens", x.dim(-1)};
    return add(mul(x, input(table)), mul(input(table), partners));
  }

  Value scores(const Value& query, const Value& key) {
    return op<ops::Matmul>(query, op<ops::Transpose>(key));
  }
  Value attend(const Value& logits, const Value& value) {
    return op<ops::Matmul>(op<ops::Softmax>(logits), value);
  }
  Value keys(const Dim& count = "tokens") { return op(ops::Arange{.end = count}, {}); }
  Value queries(const Dim& first = 0) {
    return reshape(op(ops::Arange{first, first + "tokens"}, {}), {1, 1, "tokens", 1});
  }
  /// The ops of attention with a mask that is made after its operands.
  std::vector<std::string> masked(const std::function<Value()>& mask, const Dim& slots = "tokens") {
    start(f16);
    const std::vector<Value> qkv{heads(), heads(4, slots), heads(4, slots)};
    return ops_for(op(ops::Attention{}, {qkv[0], qkv[1], qkv[2], {}, {}, mask()}));
  }
  [[nodiscard]] ops::Attention params() const { return node("attention").op.as<ops::Attention>(); }
};
INSTANTIATE_ON_EACH_DEVICE(RecogniseAttention);

TEST_P(RecogniseAttention, RotaryEmbeddingsInHalvesInterleavedAndInPart) {
  const auto negated = [&](const Value& x) { return op<ops::Neg>(x); };
  const auto halves = [&](const Value& x, std::int64_t size) {
    return turned(x, concat(negated(columns(x, size / 2, size)), columns(x, 0, size / 2)));
  };
  for (const DType type : {f32, bf16}) {
    start(type);
    EXPECT_THAT(ops_for(halves(heads(), 16)), ElementsAre("rotary_embedding"));
    start(type);
    Value x = heads();
    EXPECT_THAT(ops_for(turned(x, interleave(negated(columns(x, 1, 16, 2)), columns(x, 0, 16, 2)))),
                ElementsAre("rotary_embedding"));
    start(type);
    x = heads();
    EXPECT_THAT(ops_for(concat(halves(columns(x, 0, 4), 4), columns(x, 4, 16))),
                ElementsAre("rotary_embedding"));
    for (const bool interleaved : {false, true}) {
      start(type);
      x = heads();
      const Value a = interleaved ? columns(x, 0, 16, 2) : columns(x, 0, 8);
      const Value b = interleaved ? columns(x, 1, 16, 2) : columns(x, 8, 16);
      const Value cos = input({"tokens", 8});
      const Value sin = input({"tokens", 8});
      const Value first = sub(mul(a, cos), mul(b, sin));
      const Value second = add(mul(a, sin), mul(b, cos));
      EXPECT_THAT(ops_for(interleaved ? interleave(first, second) : concat(first, second)),
                  ElementsAre("rotary_embedding"));
    }
  }
}

TEST_P(RecogniseAttention, TablesThatRepeatAreComputedOnceForEachPair) {
  start(f16);
  const Value x = heads();
  const Value half = input({"tokens", 8}, f32);
  const Value angles = concat(half, half);
  const Value partners = concat(op<ops::Neg>(columns(x, 8, 16)), columns(x, 0, 8));
  const Value cos = cast(mul(op<ops::Cos>(angles), 1.5), f16);
  const Value sin = cast(op<ops::Sin>(angles), f16);
  EXPECT_THAT(ops_for(add(mul(x, cos), mul(partners, sin))),
              testing::UnorderedElementsAre("cos", "mul", "sin", "rotary_embedding"));
}

TEST_P(RecogniseAttention, NoRotaryEmbeddingInANearMiss) {
  const std::vector<std::function<Value(const Value&)>> partners{
      [&](const Value& x) { return concat(columns(x, 8, 16), op<ops::Neg>(columns(x, 0, 8))); },
      [&](const Value& x) { return concat(op<ops::Neg>(columns(x, 0, 8)), columns(x, 8, 16)); },
      [&](const Value& x) { return concat(op<ops::Neg>(columns(x, 6, 16)), columns(x, 0, 6)); },
      [&](const Value& x) {
        return concat(op<ops::Neg>(columns(heads(), 8, 16)), columns(x, 0, 8));
      },
      [&](const Value& x) {
        return concat(op<ops::Neg>(columns(x, 1, 16, 2)), columns(x, 0, 16, 2));
      },
  };
  for (std::size_t i = 0; i < partners.size(); ++i) {
    start(f32);
    const Value x = heads();
    EXPECT_THAT(ops_for(turned(x, partners[i](x))), Not(Contains("rotary_embedding"))) << i;
  }
}

TEST_P(RecogniseAttention, WithScalesBiasesAndCasts) {
  start(f16);
  Value logits = div(scores(mul(heads(), 0.5), heads(4, "slots")), 2.0);
  logits = mul(add(logits, input({4, "tokens", "slots"})), 0.75);
  logits = add(input({"batch", 1, 1, "slots"}), logits);
  const Value weights = cast(op<ops::Softmax>(cast(logits, f32)), f16);
  const auto left = ops_for(op<ops::Matmul>(weights, heads(4, "slots")));
  EXPECT_THAT(left, Not(Contains(testing::AnyOf("matmul", "softmax", "div"))));
  EXPECT_EQ(params().scale, 0.5 / 2 * 0.75);
}

TEST_P(RecogniseAttention, OfFewerAxesAndThroughReshapes) {
  start(f16);
  const auto rows = [&] { return input({6, 5, 8}); };
  EXPECT_THAT(ops_for(attend(scores(rows(), rows()), rows())), ElementsAre("attention"));
  start(f16);
  const Value windows = reshape(scores(rows(), rows()), {2, 3, 5, 5});
  const Value logits = reshape(add(windows, weight({3, 5, 5})), {6, 5, 5});
  EXPECT_THAT(ops_for(attend(logits, rows())), ElementsAre("attention"));
}

TEST_P(RecogniseAttention, ARowThatAFiniteNumberHidesGetsEqualWeights) {
  start(f16);
  const Value logits = scores(heads(), heads());
  const Value hidden = op<ops::Ne>(input({"batch", 1, "tokens", 1}, i32), 0);
  EXPECT_THAT(ops_for(attend(op<ops::Where>(hidden, -65504.0, logits), heads())),
              ElementsAre("ne", "where", "attention"));
}

TEST_P(RecogniseAttention, NoAttentionInANearMiss) {
  const std::vector<std::function<Value(const Value&)>> weights{
      [&](const Value& s) { return op(ops::Softmax{-2}, {s}); },
      [&](const Value& s) { return op<ops::Softmax>(op<ops::Tanh>(op<ops::Tanh>(s))); },
      [&](const Value& s) { return op<ops::Softmax>(mul(s, -1)); },
      [&](const Value& s) { return op<ops::Softmax>(mul(s, input({4, 1, 1}))); },
      [&](const Value& s) {
        return op<ops::Softmax>(op<ops::Where>(op<ops::Gt>(keys(), 2), s, -5));
      },
      [&](const Value& s) { return op<ops::Softmax>(op<ops::Transpose>(s)); },
      [&](const Value& s) { return op<ops::Softmax>(add(s, op<ops::Tanh>(s))); },
      [&](const Value& s) { return mul(op<ops::Softmax>(s), input({4, 1, 1})); },
      [&](const Value& s) {
        const Value shown = op<ops::Softmax>(s);
        graph.output("weights", shown);
        return shown;
      },
  };
  for (std::size_t i = 0; i < weights.size(); ++i) {
    start(f16);
    const Value own = weights[i](scores(heads(), heads()));
    EXPECT_THAT(ops_for(op<ops::Matmul>(own, heads())), Not(Contains("attention"))) << i;
  }
}

TEST_P(RecogniseAttention, HeadsAreNotRepeatedForTheirGroups) {
  for (const bool in_groups : {true, false}) {
    start(f16);
    const auto repeated = [&] {
      const Value once = op(ops::Unsqueeze{in_groups ? 2 : 1}, {heads(2)});
      return reshape(op(ops::Expand{{"batch", 2, 2, "tokens", 16}}, {once}),
                     {"batch", 4, "tokens", 16});
    };
    EXPECT_THAT(ops_for(attend(scores(heads(), repeated()), repeated())), ElementsAre("attention"));
    EXPECT_EQ(rewritten.values[node("attention").inputs[1]].type.shape[1], in_groups ? 2 : 4);
  }
}

TEST_P(RecogniseAttention, CausalMasksAndWindows) {
  EXPECT_THAT(masked([&] { return op<ops::Le>(keys(), queries()); }), ElementsAre("attention"));
  EXPECT_TRUE(params().is_causal);
  EXPECT_THAT(
      masked([&] { return op<ops::Gt>(queries("slots-tokens+1"), keys("slots")); }, "slots"),
      ElementsAre("attention"));
  EXPECT_THAT(masked([&] {
                const Value distance = sub(queries(), keys());
                const Value hidden =
                    op<ops::LogicalOr>(op<ops::Lt>(distance, 0), op<ops::Ge>(distance, 3));
                return op<ops::Where>(hidden, -65504.0, 0.0);
              }),
              ElementsAre("attention"));
  EXPECT_EQ(params().sliding_window, 3);

  const auto padded = [&] {
    const Value real = op<ops::Ne>(input({"batch", 1, 1, "tokens"}, i32), 0);
    return op<ops::LogicalAnd>(op<ops::Le>(keys(), queries()), real);
  };
  EXPECT_THAT(masked(padded), ElementsAre("ne", "attention"));
  EXPECT_THAT(masked([&] { return op<ops::Where>(padded(), 0.0, -infinity); }),
              ElementsAre("ne", "attention"));
  // A query that sees no key attends to all of them then.
  masked([&] { return op<ops::Where>(padded(), 0.0, -1e30); });
  EXPECT_FALSE(params().is_causal);
}

TEST_P(RecogniseAttention, WindowsToBothSides) {
  const auto distance = [&] { return op<ops::Abs>(sub(queries(), keys())); };
  EXPECT_THAT(masked([&] { return op<ops::Le>(distance(), 2); }), ElementsAre("attention"));
  EXPECT_EQ(params().sliding_window, 3);
  EXPECT_FALSE(params().is_causal);
  EXPECT_THAT(masked([&] { return op<ops::Where>(op<ops::Ge>(distance(), 2), -infinity, 0.0); }),
              ElementsAre("attention"));
  EXPECT_EQ(params().sliding_window, 2);
  const auto band = [&](std::int64_t behind, std::int64_t ahead) {
    return masked([&] {
      return op<ops::LogicalAnd>(op<ops::Ge>(keys(), queries(-behind)),
                                 op<ops::Le>(keys(), queries(ahead)));
    });
  };
  EXPECT_THAT(band(2, 2), ElementsAre("attention"));
  band(2, 1);
  EXPECT_EQ(params().sliding_window, std::nullopt);
  masked([&] { return op<ops::Gt>(distance(), 2); });
  EXPECT_EQ(params().sliding_window, std::nullopt);
}

TEST_P(RecogniseAttention, SoftCaps) {
  const auto capped = [&](const Value& logits) { return mul(op<ops::Tanh>(div(logits, 4)), 4); };
  EXPECT_THAT(
      ops_for(attend(add(capped(mul(scores(heads(), heads()), 0.5)), input({"tokens", "tokens"})),
                     heads())),
      ElementsAre("attention"));
  EXPECT_EQ(params().softcap, 4);
  EXPECT_EQ(params().scale, 0.5);
  start(f32);
  EXPECT_THAT(
      ops_for(attend(capped(add(scores(heads(), heads()), input({"tokens", "tokens"}))), heads())),
      Not(Contains("attention")));
}

TEST_P(RecogniseAttention, NoMaskIsWrittenOutForTheWholeBatch) {
  const auto bias = [&](DType type) { return input({1, 4, "tokens", "tokens"}, type); };
  const auto by_key = [&](DType type) { return input({"batch", 1, 1, "tokens"}, type); };
  EXPECT_THAT(masked([&] { return add(bias(f16), by_key(f16)); }), ElementsAre("attention"));
  EXPECT_THAT(masked([&] { return op<ops::LogicalAnd>(by_key(boolean), bias(boolean)); }),
              ElementsAre("attention"));
  masked([&] { return op<ops::Where>(by_key(boolean), bias(f32), -HUGE_VAL); });
  EXPECT_EQ(node("attention").inputs.size(), 7);
  masked([&] {
    const Value distance = op<ops::Abs>(op<ops::Sub>(keys(), queries()));
    const Value looked_up = op<ops::Embedding>(distance, weight({512, 4}, f32));
    return op<ops::Where>(by_key(boolean),
                          op(ops::Permute{{0, 3, 1, 2}}, {op(ops::Select{0, 0}, {looked_up})}),
                          -3e38);
  });
  EXPECT_EQ(node("attention").inputs.size(), 7);
  // These biases would still count in a row whose keys are all hidden.
  masked([&] { return op<ops::Where>(by_key(boolean), bias(f32), -3e38); });
  EXPECT_EQ(node("attention").inputs.size(), 6);
  masked([&] { return op<ops::Where>(by_key(boolean), bias(f16), -65504.0); });
  EXPECT_EQ(node("attention").inputs.size(), 6);

  start(f16);
  const auto windows = [&] { return input({"3*batch", 2, 5, 16}); };
  static_cast<void>(input({"batch"}));
  const Value logits =
      reshape(add(scores(windows(), windows()), input({2, 5, 5})), {"batch", 3, 2, 5, 5});
  ops_for(attend(reshape(add(logits, input({3, 1, 5, 5})), {"3*batch", 2, 5, 5}), windows()));
  EXPECT_EQ(rewritten.values[node("attention").inputs[5]].type.shape[0], 3);
}

TEST_P(RecogniseAttention, AsPyTorchWritesItIntoOnnxFiles) {
  start(f16);
  const Value flat = op<ops::Transpose>(reshape(heads(), {"4*batch", "tokens", 16}));
  const Value key = mul(reshape(flat, {"batch", 4, 16, "tokens"}), 0.5);
  const Value weights = op<ops::Softmax>(op<ops::Matmul>(mul(heads(), 0.5), key));
  const Value safe = op<ops::Where>(op<ops::Ne>(weights, weights), 0.0, weights);
  EXPECT_THAT(ops_for(op<ops::Matmul>(safe, heads())), ElementsAre("attention"));
  EXPECT_EQ(params().scale, 0.25);
  EXPECT_EQ(rewritten.values[node("attention").inputs[1]].kind, GraphData::Kind::input);
}

TEST_P(RecogniseAttention, ABandWithPaddingAndAFiniteFill) {
  constexpr int size = 12;
  std::vector<float> band(std::size_t{size} * size);
  for (int i = 0; i < size * size; ++i) band[i] = std::abs(i / size - i % size) <= 1 ? 1 : 0;
  start(f32);
  const auto part = [&] { return input({"batch", 2, size, 8}); };
  const Value near = graph.constant("band", Tensor::from<float>({size, size}, band).cpu(boolean));
  const Value padding = op<ops::Gt>(input({"batch", 1, 1, size}), 0.5);
  const Value mask = op<ops::Where>(op<ops::LogicalAnd>(near, padding), 0.0, -3e38);
  EXPECT_THAT(ops_for(op(ops::Attention{}, {part(), part(), part(), {}, {}, mask})),
              Contains("mean"));
  EXPECT_EQ(params().sliding_window, 2);
}

TEST_P(RecogniseAttention, AGpuPadsHeadsOfOddSizes) {
  start(f16);
  const auto odd = [&](int size) { return input({"batch", 2, "tokens", size}); };
  ops_for(op<ops::Attention>(odd(36), odd(36), odd(5)));
  const auto size = [&](int i) {
    return rewritten.values[node("attention").inputs[i]].type.shape[3];
  };
  EXPECT_EQ(size(1), device().is_cuda() ? 40 : 36);
  EXPECT_EQ(size(2), device().is_cuda() ? 8 : 5);
}

TEST_P(RecogniseAttention, AQueryThatIsScaledBeforeItsHeadsAreSplit) {
  const Value query =
      op(ops::Transpose{1, 2},
         {reshape(mul(input({"batch", "tokens", 64}), 0.5), {"batch", "tokens", 4, 16})});
  EXPECT_THAT(ops_for(op(ops::Attention{.scale = 1}, {query, heads(), heads()})),
              ElementsAre("attention"));
  EXPECT_EQ(params().scale, 0.5);
}

TEST_P(RecogniseAttention, NoCausalMaskInANearMiss) {
  const std::vector<std::function<Value()>> masks{
      [&] { return op<ops::Lt>(keys(), queries()); },
      [&] { return op<ops::Ge>(keys(), queries()); },
      [&] { return op<ops::Le>(keys(), queries(1)); },
      [&] { return op<ops::Le>(mul(keys(), 2), queries()); },
      [&] { return op<ops::Le>(keys(), reshape(keys(4), {4, 1, 1})); },
      [&] { return op<ops::Gt>(keys(), queries(-3)); },
      [&] { return op<ops::LogicalOr>(op<ops::Le>(keys(), queries()), op<ops::Lt>(keys(), 2)); },
      [&] { return op<ops::Where>(op<ops::Le>(keys(), queries()), 0.0, -2.0); },
  };
  for (std::size_t i = 0; i < masks.size(); ++i) {
    masked(masks[i]);
    EXPECT_FALSE(params().is_causal) << i;
  }
  masked([&] { return op<ops::Le>(keys("slots"), queries()); }, "slots");
  EXPECT_FALSE(params().is_causal);
}

TEST_P(RecogniseAttention, RotaryEmbeddingsOnALastAxisOfTwo) {
  const auto member = [&](const Value& pairs, std::int64_t which) {
    return op(ops::Select{-1, which}, {pairs});
  };
  const auto in_pairs = [&](const Value& x) { return reshape(x, {"batch", 4, "tokens", 8, 2}); };
  start(f16);
  const Value x = heads();
  Value pairs = in_pairs(x);
  EXPECT_THAT(ops_for(turned(x, interleave(op<ops::Neg>(member(pairs, 1)), member(pairs, 0)))),
              ElementsAre("rotary_embedding"));
  start(f16);
  pairs = in_pairs(heads());
  EXPECT_THAT(
      ops_for(turned(heads(), interleave(op<ops::Neg>(member(pairs, 1)), member(pairs, 0)))),
      Not(Contains("rotary_embedding")));
  start(f16);
  pairs = in_pairs(heads());
  const Value a = member(pairs, 0);
  const Value b = member(pairs, 1);
  const Value cos = input({"tokens", 8});
  const Value sin = input({"tokens", 8});
  EXPECT_THAT(ops_for(interleave(sub(mul(a, cos), mul(b, sin)), add(mul(b, cos), mul(a, sin)))),
              ElementsAre("rotary_embedding"));
}

TEST_P(RecogniseAttention, AFiniteFillBesideABiasOnlyIfItRoundsScoresAway) {
  for (const double fill : {-1e4, -1e9, -3e38}) {
    start(bf16);
    // The first key is padding, and is all that the first query sees.
    const Value padding = op<ops::Where>(op<ops::Eq>(keys(), 0), -3e38, 0.0);
    const Value logits = add(scores(heads(), heads()), cast(padding, bf16));
    const Value hidden = op<ops::Where>(op<ops::Le>(keys(), queries()), logits, fill);
    EXPECT_EQ(std::ranges::count(ops_for(attend(hidden, heads())), "attention"), fill < -1e30);
  }
}

TEST_P(RecogniseAttention, ScoresThatAreShiftedAndBoundedBelow) {
  start(bf16);
  const Value biased = sub(scores(heads(), heads()), input({"tokens", "tokens"}));
  const Value logits = op<ops::Maximum>(biased, -3e38);
  const Value greatest = op(ops::Amax{std::vector<std::int64_t>{-1}, true}, {logits});
  EXPECT_THAT(ops_for(attend(sub(logits, greatest), heads())), Contains("attention"));
}

TEST_P(RecogniseAttention, ATriangleOfOnesIsCausalAndAnyOtherBufferIsNot) {
  for (const bool is_triangle : {true, false}) {
    std::vector<float> ones(81);
    for (std::size_t i = 0; i < ones.size(); ++i) ones[i] = i % 9 <= i / 9 ? 1 : 0;
    ones[28] = is_triangle ? 1 : 0;
    start(f16);
    const Value buffer = graph.constant("ones", Tensor::from({9, 9}, ones));
    const Value cut = op(ops::Narrow{1, 0, "tokens"}, {op(ops::Narrow{0, 0, "tokens"}, {buffer})});
    const Value logits = scores(heads(), heads());
    ops_for(attend(op<ops::Where>(op<ops::Eq>(cut, 0), -infinity, logits), heads()));
    EXPECT_EQ(params().is_causal, is_triangle);
  }
}

}  // namespace
}  // namespace runner::test
