#include "passes/graph_maker.h"

// The blocks of random graphs that make regions of rows.
namespace runner::test {

Value GraphMaker::moved_rows(const Value& x) {
  switch (dice_.below(4)) {
    case 0: {
      const Value end = add(ops::Narrow{1, 1, "tokens-1"}, {x});
      return add(ops::Concat{1}, {end, add(ops::Narrow{1, 0, 1}, {x})});
    }
    case 1: {
      const Value padded = leak(add(ops::Pad{.pad = {0, 0, 2, 1}, .value = 0.25}, {x}));
      return add(ops::Narrow{1, 1, "tokens"}, {dice_.one_in(2) ? norm(padded) : padded});
    }
    case 2:
      return add(ops::Reshape{x.shape()}, {leak(add(ops::Transpose{0, 1}, {x}))});
    default: {
      const Value flat = add(ops::Reshape{{"batch*tokens", width_of(x)}}, {x});
      return add(ops::Reshape{x.shape()}, {dice_.one_in(2) ? norm(flat) : activation(flat)});
    }
  }
}

Value GraphMaker::row_step(const Value& x) {
  const std::int64_t width = width_of(x);
  switch (dice_.below(8)) {
    case 0:
      return norm(x);
    case 1:
      return add(ops::Mul{}, {leak(add(ops::Softmax{}, {x})), 8});
    case 2:
      return add(
          ops::Sub{},
          {x, leak(add(dice_.pick<Op>({ops::Mean{{{-1}}, true}, ops::Amax{{{2}}, true}}), {x}))});
    case 3: {
      if (width % 2 != 0) return x;
      const Value angles = port("angles", dtype_, {"tokens", dice_.pick({width, width / 2})});
      return add(ops::RotaryEmbedding{dice_.one_in(2)},
                 {x, add(ops::Cos{}, {angles}), add(ops::Sin{}, {angles})});
    }
    case 4: {
      const Value scale = add(ops::Tanh{}, {port("scale", dtype_, {"batch", 1, width})});
      return add(ops::Mul{}, {x, add(ops::Add{}, {scale, 1})});
    }
    case 5:
      return residual(x, partner(width));
    default:
      return moved_rows(x);
  }
}

Value GraphMaker::rows(const Value& x) {
  Value y = x;
  for (std::size_t left = 2 + dice_.below(5); left > 0; --left) {
    y = leak(row_step(y));
    if (dice_.one_in(4)) pool_.push_back(y);
  }
  return y;
}

}  // namespace runner::test
