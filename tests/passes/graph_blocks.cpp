#include <cmath>

#include "passes/graph_maker.h"
#include "runner/ops/vision.h"

// A pass that looks for a new pattern needs a block here. No call may take two arguments that throw
// the dice, since compilers differ in which comes first; the items of a braced list are safe.
namespace runner::test {

void GraphMaker::add_blocks(std::size_t count) {
  using Self = GraphMaker;
  for (std::size_t i = 0; i < count; ++i) {
    const auto block =
        dice_.pick({&Self::epilogue, &Self::gated_mlp, &Self::residual_norm, &Self::attention,
                    &Self::chain, &Self::chain, &Self::views, &Self::with_state, &Self::call,
                    &Self::convolutions, &Self::rows, &Self::branches, &Self::masked_attention});
    const Value result = (this->*block)(recent());
    pool_.push_back(result);
  }
}

Value GraphMaker::epilogue(const Value& x) {
  const Value input = dice_.one_in(3) ? norm(x) : x;
  Value y = linear(input, some_width());
  if (!dice_.one_in(3)) y = activation(y);
  if (!dice_.one_in(3)) y = residual(y, partner(width_of(y)));
  return dice_.one_in(5) ? activation(y) : y;
}

Value GraphMaker::gated_mlp(const Value& x) {
  const std::int64_t width = some_width();
  const std::vector<Value> both = projections(norm(x), {width, width});
  const std::size_t first = dice_.one_in(4) ? 1 : 0;
  const Value gate = activation(both[first]);
  const Value other = dice_.one_in(8) ? weight({width}, 1, 0.2F) : both[1 - first];
  const Value product =
      leak(dice_.one_in(2) ? add(ops::Mul{}, {gate, other}) : add(ops::Mul{}, {other, gate}));
  return residual(linear(product, width_of(x)), x);
}

Value GraphMaker::residual_norm(const Value& x) {
  const std::int64_t width = width_of(x);
  const Value sum = residual(dice_.one_in(2) ? linear(x, width) : partner(width), x);
  if (dice_.one_in(2)) pool_.push_back(sum);
  const Value normed = norm(sum);
  return dice_.one_in(2) ? linear(normed, some_width()) : normed;
}

Value GraphMaker::attention(const Value& x) {
  const auto size = dice_.pick<std::int64_t>({16, 64});
  const auto kv_heads = dice_.pick<std::int64_t>({1, size == 16 ? 2 : 1});
  const auto heads = kv_heads * dice_.pick<std::int64_t>({1, 2});
  std::vector<Value> qkv = projections(norm(x), {heads * size, kv_heads * size, kv_heads * size});
  for (Value& value : qkv) {
    value = add(ops::Reshape{{"batch", "tokens", width_of(value) / size, size}}, {value});
    value = add(ops::Transpose{1, 2}, {value});
  }
  const bool cached = !dice_.one_in(4);
  const Value positions = cached ? shared_input("positions", {"batch", "tokens"}) : Value();
  if (!dice_.one_in(6)) {
    const ops::Rope rope{.interleaved = dice_.one_in(3)};
    qkv[0] = leak(add(rope, {qkv[0], positions}));
    const Op for_keys = dice_.one_in(8) ? ops::Rope{500} : rope;
    qkv[1] = leak(add(for_keys, {qkv[1], dice_.one_in(8) ? Value() : positions}));
  }
  Value lengths;
  if (cached) {
    const Dims shape{"batch", kv_heads, slots, size};
    const Value keys = port("keys", dtype_, shape, true);
    const Value values = port("values", dtype_, shape, true);
    const auto next =
        add_several(ops::KvCacheWrite{}, {keys, values, qkv[1], qkv[2], positions}, 2);
    // A reader of the old version, which comes after its writer here.
    leak(keys);
    qkv = {qkv[0], next[0], next[1]};
    lengths = shared_input("lengths", {"batch"});
  }
  Value y = add(ops::Attention{!dice_.one_in(3)}, {qkv[0], qkv[1], qkv[2], lengths});
  y = add(ops::Reshape{{"batch", "tokens", heads * size}}, {add(ops::Transpose{1, 2}, {y})});
  return residual(linear(y, width_of(x)), x);
}

Value GraphMaker::branches(const Value& x) {
  std::vector<Operand> ends;
  for (std::size_t left = 2 + dice_.below(3); left > 0; --left) {
    Value y = x;
    for (std::size_t depth = 1 + dice_.below(3); depth > 0; --depth)
      y = norm(activation(linear(y, 24)));
    ends.emplace_back(y);
  }
  return linear(add(ops::Concat{2}, ends), some_width());
}

/// Written out, with a soft cap, a band, a bias and a mask of keys, or some of those.
Value GraphMaker::masked_attention(const Value& x) {
  std::vector<Value> qkv = projections(norm(x), {32, 32, 32});
  if (dice_.one_in(2)) qkv[0] = leak(add(ops::Mul{}, {qkv[0], 0.5}));
  for (Value& value : qkv)
    value = add(ops::Transpose{1, 2}, {add(ops::Reshape{{"batch", "tokens", 2, 16}}, {value})});
  Value scores =
      add(ops::Mul{}, {add(ops::Matmul{}, {qkv[0], add(ops::Transpose{}, {qkv[1]})}), 0.25});
  if (dice_.one_in(2))
    scores = add(ops::Mul{}, {add(ops::Tanh{}, {add(ops::Div{}, {scores, 2})}), 2});
  if (dice_.one_in(2)) {
    const Value bias = port("bias", dtype_, {2, "tokens", "tokens"});
    scores = add(
        ops::Add{},
        {scores, add(ops::Add{}, {bias, port("keys_bias", dtype_, {"batch", 1, 1, "tokens"})})});
  } else {
    const Value places = add(ops::Arange{.end = "tokens"}, {});
    const Value distance =
        add(ops::Abs{}, {add(ops::Sub{}, {add(ops::Unsqueeze{1}, {places}), places})});
    scores = add(ops::Where{}, {add(ops::Le{}, {distance, 3}), scores, -HUGE_VAL});
  }
  const Value y = add(ops::Matmul{}, {add(ops::Softmax{}, {scores}), qkv[2]});
  const Value merged = add(ops::Reshape{{"batch*tokens", 32}}, {add(ops::Transpose{1, 2}, {y})});
  return residual(add(ops::Reshape{x.shape()}, {linear(merged, width_of(x))}), x);
}

Value GraphMaker::chain_step(const Value& x, const Value& earlier) {
  const std::int64_t width = width_of(x);
  switch (dice_.below(12)) {
    case 0:
      return add(ops::Mul{}, {x, weight({width}, 1, 0.2F)});
    case 1:
      return add(ops::Sub{0.3}, {x, earlier});
    case 2: {
      const Value other = partner(width);
      return add(dice_.one_in(2) ? Op(ops::Maximum{}) : ops::Minimum{}, {x, other});
    }
    case 3:
      return add(ops::Where{}, {add(ops::Gt{}, {x, 0}), x, add(ops::Mul{}, {x, 0.2})});
    case 4:
      return add(ops::Clamp{}, {x, dice_.one_in(3) ? Operand() : -1.5, 2});
    case 5:
      return add(ops::Mul{}, {activation(x), add(ops::Tanh{}, {earlier})});
    case 6:
      return add(ops::Cast{dtype_}, {add(ops::Sin{}, {add(ops::Cast{DType::f32}, {x})})});
    case 7:
      return add(ops::Div{}, {x, add(ops::Add{}, {add(ops::Abs{}, {earlier}), 1})});
    case 8: {
      // A mask made of integers, which are exact.
      const Value place = add(ops::Unsqueeze{1}, {add(ops::Arange{.end = "tokens"}, {})});
      const Value column = add(ops::Arange{.end = width}, {});
      const Value kept = add(ops::Ne{}, {add(ops::Mul{}, {place, 3}), column});
      return add(ops::Where{}, {kept, x, 0.5});
    }
    case 9:
      return add(ops::Add{}, {x, add(ops::Cos{}, {add(ops::Mean{{{-1}}, true}, {earlier})})});
    case 10:
      return add(ops::Mul{}, {add(ops::Add{}, {x, partner(width)}), 0.7});
    default:
      return activation(x);
  }
}

Value GraphMaker::chain(const Value& x) {
  std::vector<Value> steps{x};
  for (std::size_t left = 1 + dice_.below(4); left > 0; --left)
    steps.push_back(leak(chain_step(steps.back(), steps[dice_.below(steps.size())])));
  return add(ops::Add{}, {steps.back(), weight({width_of(x)}, 0, 0.5F)});
}

Value GraphMaker::views(const Value& x) {
  const std::int64_t width = width_of(x);
  switch (dice_.below(5)) {
    case 0: {
      const Value turned = activation(add(ops::Mul{}, {add(ops::Transpose{}, {x}), 1.5}));
      return add(ops::Transpose{}, {turned});
    }
    case 1: {
      const Value rows = linear(add(ops::Reshape{{"batch*tokens", width}}, {x}), width);
      return add(ops::Reshape{{"batch", "tokens", width}}, {activation(rows)});
    }
    case 2: {
      const auto parts = add_several(ops::Split{{5, width - 5}, 2}, {x}, 2);
      return add(ops::Concat{2}, {activation(parts[1]), parts[0]});
    }
    case 3:
      return add(ops::Slice{.dim = 2, .start = 1, .step = 2}, {linear(x, 2 * width)});
    default: {
      const Value last = add(ops::Narrow{1, "tokens-1", 1}, {norm(x)});
      return residual(add(ops::Expand{{-1, "tokens", -1}}, {linear(last, width)}), x);
    }
  }
}

Value GraphMaker::convolutions(const Value& x) {
  constexpr std::int64_t channels = 8;
  const std::int64_t width = width_of(x);
  if (width % channels != 0) return chain(x);
  const Value pixels = add(ops::Reshape{{"batch", "tokens", width / channels, channels}}, {x});
  Value image = add(ops::Permute{{0, 3, 1, 2}}, {pixels});
  if (dice_.one_in(3)) image = add(ops::Contiguous{}, {image});
  Value y = image;
  for (std::size_t left = 1 + dice_.below(2); left > 0; --left) {
    const auto side = dice_.pick<std::int64_t>({1, 3});
    const auto groups = dice_.pick<std::int64_t>({1, 1, 2, channels});
    const std::int64_t depth = channels / groups;
    const float deviation = 1 / std::sqrt(static_cast<float>(depth * side * side));
    y = leak(add(ops::Conv2d{.padding = {side / 2}, .groups = groups},
                 {y, weight({channels, depth, side, side}, 0, deviation),
                  dice_.one_in(2) ? weight({channels}, 0, 0.3F) : Value()}));
    if (dice_.one_in(5)) {
      y = leak(add(ops::GroupNorm{dice_.pick<std::int64_t>({1, 2}), 0.1},
                   {y, weight({channels}, 1, 0.1F), weight({channels}, 0, 0.3F)}));
    } else if (!dice_.one_in(3)) {
      const Value variance = add(ops::Exp{}, {weight({channels}, 0, 0.3F)});
      y = leak(add(ops::BatchNorm{}, {y, weight({channels}, 0, 0.3F), variance,
                                      dice_.one_in(4) ? Value() : weight({channels}, 1, 0.1F),
                                      dice_.one_in(4) ? Value() : weight({channels}, 0, 0.3F)}));
    }
    if (dice_.one_in(2)) y = leak(add(ops::Add{dice_.one_in(6) ? 0.5 : 1}, {y, image}));
    if (!dice_.one_in(3)) y = dice_.one_in(2) ? leak(add(ops::Relu{}, {y})) : activation(y);
  }
  if (dice_.one_in(3)) {
    y = add(dice_.pick<Op>({ops::MaxPool2d{{3}, {1}, {1}}, ops::AvgPool2d{{3}, {1}, {1}}}), {y});
  }
  return add(ops::Reshape{x.shape()}, {add(ops::Permute{{0, 2, 3, 1}}, {y})});
}

Value GraphMaker::with_state(const Value& x) {
  const std::int64_t width = width_of(x);
  // A result can be written too.
  const Value old = dice_.one_in(4) ? add(ops::Tanh{}, {x})
                                    : port("state", dtype_, {"batch", "tokens", width}, true);
  const auto read_old = [&] { return dice_.one_in(2) ? linear(old, width) : activation(old); };
  const Value before = dice_.one_in(2) ? read_old() : Value();
  const Value mixed =
      dice_.one_in(3) ? x : add(ops::Add{}, {add(ops::Mul{}, {old, 0.5}), activation(x)});
  const Value next = add(ops::Copy{}, {old, mixed});
  const Value sum = residual(before ? before : read_old(), next);
  return dice_.one_in(2) ? norm(sum) : sum;
}

Value GraphMaker::call(const Value& x) {
  if (caller_ != nullptr && caller_->caller_ != nullptr) return chain(x);
  GraphMaker callee(dice_, dtype_, this);
  callee.pool_.push_back(callee.graph_.input("x", dtype_, x.shape()));
  callee.passed_inputs_.emplace_back(x);
  callee.add_blocks(1 + dice_.below(2));
  callee.output(callee.pool_.back());
  std::vector<Operand> passed = callee.passed_inputs_;
  passed.insert(passed.end(), callee.passed_states_.begin(), callee.passed_states_.end());
  Value y = graph_.call(callee.graph_, passed)[0];
  if (!callee.passed_states_.empty() || width_of(y) != width_of(x)) return y;
  // Again, with the same constants.
  passed[0] = y;
  return dice_.one_in(2) ? graph_.call(callee.graph_, passed)[0] : y;
}

}  // namespace runner::test
