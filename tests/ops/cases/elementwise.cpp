#include <cmath>
#include <utility>

#include "ops/cases/tables.h"

namespace runner::test {
namespace {

/// Away from zero, so that it can divide, and a lone result cannot cancel.
Input positive(DType dtype, Sizes shape) {
  return tensor(dtype, std::move(shape)).with(normal(0.5, 3));
}

void floating_binary_cases(Table& table, const Op& op, DType dtype) {
  const std::vector<std::pair<Sizes, Sizes>> shapes{{{}, {}},
                                                    {{1}, {1}},
                                                    {{0}, {0}},
                                                    {{3, 0}, {1}},
                                                    {{1031}, {1031}},
                                                    {{16, 256}, {256}},
                                                    {{7, 33}, {33}},
                                                    {{7, 1}, {7, 32}},
                                                    {{9, 1}, {1, 11}},
                                                    {{5, 8}, {}},
                                                    {{2, 1, 5, 8}, {3, 1, 8}}};
  for (const auto& [left, right] : shapes) {
    table.add(op, {tensor(dtype, left).with(normal(count(left) == 1 ? 0.1 : 2, 1)),
                   positive(dtype, right)});
  }
  table.add(op, {tensor(dtype, {3, 40}), number(f32, 0.1)});
  table.add(op, {number(i64, 3), positive(dtype, {3, 40})});
  // Lengths without a common factor, so that each value meets each.
  table
      .add(op, {tensor(dtype, {64}).with(cycle({not_a_number, inf, -inf, 0, 1.5, -2})),
                tensor(dtype, {64}).with(cycle({not_a_number, inf, -inf, 0, 0.25}))})
      .note("special values");
}

void promotion_cases(Table& table, const Op& op) {
  const auto small = [](DType dtype, Sizes shape) {
    return tensor(dtype, std::move(shape))
        .with(is_floating(dtype) ? normal(0.5, 3) : between(1, 7));
  };
  const std::vector<std::pair<DType, DType>> pairs{{f16, f32}, {f32, bf16}, {f16, bf16},
                                                   {i64, f16}, {bf16, u8},  {i32, f32},
                                                   {i8, i32},  {i64, u8},   {i32, i64}};
  for (const auto& [left, right] : pairs) {
    table.add(op, {small(left, {3, 24}), small(right, {3, 24})});
    table.add(op, {small(left, {37}), small(right, {})});
  }
  for (const DType dtype : integer_types) {
    table.add(op, {tensor(dtype, {37}), number(i64, 3)});
    table.add(op, {small(dtype, {37}), number(f32, 2.5)});
  }
  table.add(op, {number(f32, 0.7), small(f16, {})});
  if (op.name == "sub") return;
  const Input flags = tensor(boolean, {3, 24});
  for (const DType dtype : {f16, i32}) table.add(op, {flags, small(dtype, {24})});
  table.add(op, {flags, flags});
  table.add(op, {flags, number(i64, 2)});
  table.add(op, {small(bf16, {24}), number(boolean, 1)});
}

}  // namespace

void binary_cases(Table& table) {
  for (const Op& op : std::vector<Op>{ops::Add{}, ops::Sub{}, ops::Mul{}, ops::Div{},
                                      ops::Maximum{}, ops::Minimum{}}) {
    for (const DType dtype : floating_types) floating_binary_cases(table, op, dtype);
    for (const DType dtype : integer_types) {
      table.add(op, {tensor(dtype, {5, 67}), tensor(dtype, {5, 67})});
      table.add(op, {tensor(dtype, {32, 5}).transposed(), tensor(dtype, {5}).laid({.offset = 1})});
    }
    promotion_cases(table, op);
  }
  for (const DType dtype : floating_types) {
    const Input x = tensor(dtype, {3, 5, 32});
    table.add_layouts(ops::Sub{0.75}, {x, x}, 3);
    table.add(ops::Add{-2.5}, {x, x.constant()});
    table.add(ops::Add{}, {tensor(dtype, {128, 2048}), tensor(dtype, {128, 2048})});
    table.add(ops::Mul{},
              {tensor(dtype, {2, 1, 3, 1, 2, 1, 3, 2}), tensor(dtype, {3, 1, 2, 1, 3, 1, 2})});
    table.add_chained(ops::Add{}, {x, x});
    table.add_chained(ops::Mul{}, {tensor(dtype, {5, 32}), x});
    table.add_graph({x}, {{ops::Mul{}, {0, 0}}});
    // Were the sum written over its operand, it would spoil the transposed view of it.
    table.add_graph(
        {tensor(dtype, {96, 96})},
        {{ops::Neg{}, {0}}, {ops::Transpose{}, {1}}, {ops::Add{}, {1, 2}}, {ops::Neg{}, {3}}});
  }
  table.add(ops::Mul{}, {tensor(f16, {40}).with(normal(0.01)), number(f32, 1e5)})
      .note("a number beyond f16");
  table.add(ops::Mul{}, {tensor(f16, {40}).with(cycle({300, 2, -400})), number(i64, 300)})
      .note("overflow");
  for (const DType dtype : integer_types) {
    table.add(ops::Add{3}, {tensor(dtype, {67}), tensor(dtype, {67})});
    table.add(ops::Sub{-2}, {tensor(dtype, {67}), tensor(dtype, {67})});
  }
}

void unary_cases(Table& table) {
  const std::vector<Op> all{ops::Neg{},  ops::Relu{},      ops::Gelu{},    ops::Gelu{"tanh"},
                            ops::Silu{}, ops::Hardswish{}, ops::Sigmoid{}, ops::Tanh{}};
  for (const DType dtype : floating_types) {
    for (const Op& op : all) {
      for (const Sizes& shape : std::vector<Sizes>{{}, {1}})
        table.add(op, {positive(dtype, shape)});
      for (const Sizes& shape : std::vector<Sizes>{{0, 4}, {1031}, {16, 1536}}) {
        table.add(op, {tensor(dtype, shape).with(normal(2))});
      }
      const Input x = tensor(dtype, {9, 24});
      table.add(op, {x.transposed()});
      table.add(op, {x.with(normal(1e-3))}).note("near zero");
      table.add(op, {x.with(cycle({-6e4, -200, -89, -20, 0, 20, 89, 200}))}).note("far out");
      table.add(op, {x.with(cycle({not_a_number, inf, 0, 1, -1}))}).note("special values");
    }
    table.add_layouts(ops::Gelu{}, {tensor(dtype, {3, 5, 32})}, 3);
    table.add_chained(ops::Silu{}, {tensor(dtype, {33, 1000})});
  }
  for (const DType dtype : integer_types) {
    const Input x = tensor(dtype, {3, 67});
    const double least = -std::ldexp(1, 8 * static_cast<int>(size_of(dtype)) - 1);
    table.add(ops::Neg{}, {x.with(plant(least, {5}))});
    table.add(ops::Relu{}, {x});
    table.add(ops::Sigmoid{}, {x.with(between(-5, 6))});
    table.add(ops::Tanh{}, {x.with(between(-5, 6))});
  }
  table.add(ops::Sigmoid{}, {tensor(boolean, {37})});
}

void cast_cases(Table& table) {
  // Ties, subnormals and the ends of each floating type; then the same for integers.
  const Fill edges = cycle({0,
                            -0.0,
                            1 + 0x1p-11,
                            1 + 0x3p-11,
                            1 + 0x1p-8,
                            1 + 0x3p-8,
                            1 + 0x1p-4,
                            1 + 0x3p-4,
                            0x1p-24,
                            0x1p-25,
                            0x3p-25,
                            0x1p-9,
                            0x1p-10,
                            0x3p-10,
                            0x1p-130,
                            448,
                            464,
                            480,
                            -1000,
                            65504,
                            65519,
                            65520,
                            3.4e38,
                            inf,
                            -inf,
                            not_a_number,
                            0.9,
                            -0.9,
                            -1.5,
                            127.5,
                            128,
                            -129,
                            255.9,
                            256,
                            0x1p31,
                            -0x1p31,
                            0x1p40 + 0x1p20,
                            0x1p63,
                            -0x1p63,
                            -1e30});
  for (const DType from : all_types) {
    for (const DType to : all_types) {
      const Op op = ops::Cast{to};
      const Input x = tensor(from, {3, 347});
      if (is_floating(from)) {
        table.add(op, {x.with(normal(60))});
        table.add(op, {tensor(from, {83}).with(edges)}).note("edges");
      } else if (is_floating(to) && size_of(from) >= 4) {
        // Beyond 2²⁴, a cast by way of f32 rounds twice, as PyTorch's does.
        table.add(op, {x.with(between(-100000, 100000))});
      } else {
        table.add(op, {x.with(plant(0, {1, 9}))});
      }
    }
    table.add(ops::Cast{f32}, {tensor(from, {0, 3})});
    table.add(ops::Cast{from}, {tensor(f32, {}).with(normal(1, 9))});
    table.add(ops::Copy{}, {tensor(from, {5, 48}).state(), tensor(from, {5, 48})});
    table.add(ops::Copy{}, {tensor(from, {5, 7}).state(), tensor(bf16, {7}).with(normal(20))});
    table.add(ops::Copy{}, {tensor(from, {3, 9}).transposed().state(), number(i64, 3)});
  }
  for (const DType dtype : floating_types) {
    const Sizes shape{3, 5, 32};
    table.add_layouts(ops::Cast{dtype == f32 ? bf16 : f32}, {tensor(dtype, shape)}, 3);
    table.add_layouts(ops::Copy{}, {tensor(dtype, shape).state(), tensor(dtype, shape)}, 0);
    table.add(ops::Copy{}, {tensor(dtype, {0, 8}).state(), tensor(dtype, {8})});
    table.add_chained(ops::Cast{dtype == f16 ? bf16 : f16}, {tensor(dtype, {64, 1000})});
  }
}

}  // namespace runner::test
