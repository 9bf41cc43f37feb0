#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/cases/tables.h"

namespace runner::test {
namespace {

enum Traits : std::uint8_t { plain = 0, biased = 1, constant = 2 };

/// Scaled so that the result, the bias and a residual are all of one size.
std::vector<Input> linear_inputs(DType dtype, Sizes rows, Index in, Index out, int traits) {
  rows.push_back(in);
  const bool is_constant = (traits & constant) != 0;
  const Fill scaled = normal(1 / std::sqrt(std::max<Index>(in, 1)));
  return {tensor(dtype, rows), tensor(dtype, {out, in}).with(scaled).constant(is_constant),
          (traits & biased) != 0 ? tensor(dtype, {out}).constant(is_constant) : Input{}};
}

/// linear, then an activation if there is one, then the sum with a residual if there is one.
OpCase& add_epilogue(Table& table, std::vector<Input> inputs, const Op& activation, bool residual,
                     bool residual_first = false) {
  Sizes shape = inputs[0].shape;
  shape.back() = inputs[1].shape[0];
  inputs.push_back(residual ? tensor(inputs[0].dtype, shape) : Input{});
  std::vector<Step> steps{{ops::Linear{}, {0, 1, 2}}};
  if (!activation.name.empty()) steps.push_back({activation, {4}});
  if (residual) {
    steps.push_back({ops::Add{}, {3 + steps.size(), 3}});
    if (residual_first) std::ranges::reverse(steps.back().operands);
  }
  return table.add_graph(std::move(inputs), std::move(steps));
}

void epilogue_cases(Table& table, DType dtype) {
  const std::vector<Op> activations{Op(), ops::Relu{}, ops::Gelu{"tanh"}, ops::Gelu{}, ops::Silu{}};
  int turn = 0;
  for (const Op& activation : activations) {
    for (const bool residual : {false, true}) {
      if (!residual && activation.name.empty()) continue;
      for (const int traits : {plain | constant, biased | constant}) {
        for (const Index rows : {1, 33}) {
          add_epilogue(table, linear_inputs(dtype, {rows}, 128, 72, traits), activation, residual);
        }
      }
      add_epilogue(table, linear_inputs(dtype, {2, 3}, 67, 35, ++turn), activation, residual, true);
      add_epilogue(table, linear_inputs(dtype, {8}, 256, 40, ++turn), activation, residual, true);
      add_epilogue(table, linear_inputs(dtype, {3}, 0, 24, biased), activation, residual);
    }
  }
  for (const Index rows : {2, 40}) {
    const std::vector<Input> inputs = linear_inputs(dtype, {rows}, 64, 48, biased);
    for (const Layout& layout : {Layout{.offset = 1}, Layout{.padding = 16}, Layout{.step = 2},
                                 Layout{.repeated = 0}, transposed_layout(2)}) {
      add_epilogue(table, inputs, Op(), true).inputs[3].layout = layout;
    }
    add_epilogue(table, inputs, ops::Gelu{"tanh"}, false).inputs[2].layout.offset = 1;
    add_epilogue(table, inputs, ops::Relu{}, true).into({.offset = 1});
    // These look like an epilogue, but are not one.
    add_epilogue(table, inputs, Op(), true).inputs[3].shape = {48};
    add_epilogue(table, inputs, Op(), true).inputs[3].dtype = dtype == f32 ? f16 : boolean;
    add_epilogue(table, inputs, Op(), true).steps[1].op = ops::Add{-0.5};
    table.add_graph(inputs, {{ops::Linear{}, {0, 1, 2}}, {ops::Relu{}, {3}}, {ops::Add{}, {3, 4}}});
    // The residual is the product's own input, and lies in the workspace.
    table.add_graph(
        linear_inputs(dtype, {rows}, 64, 64, biased),
        {{ops::Neg{}, {0}}, {ops::Linear{}, {3, 1, 2}}, {ops::Add{}, {3, 4}}, {ops::Neg{}, {5}}});
  }
}

void gate_cases(Table& table, DType dtype) {
  for (const Op& activation : std::vector<Op>{ops::Silu{}, ops::Gelu{}, ops::Gelu{"tanh"}}) {
    for (const Sizes& shape :
         std::vector<Sizes>{{1, 8192}, {2, 17, 1536}, {5, 37}, {40, 1}, {0, 8}}) {
      Sizes both = shape;
      both.back() *= 2;
      const Op halves = ops::Split{{shape.back(), shape.back()}, -1};
      table.add_graph({tensor(dtype, both)},
                      {{halves, {0}}, {activation, {1}}, {ops::Mul{}, {3, 2}}});
    }
    const Input x = tensor(dtype, {9, 64});
    const std::vector<Step> steps{{activation, {0}}, {ops::Mul{}, {1, 2}}};
    table.add_graph({x, x}, steps);
    table.add_graph({x.laid({.offset = 1}), x.transposed()}, steps);
    table.add_graph({x, tensor(dtype, {64})}, steps);
    table.add_graph({tensor(dtype, {9, 1}), x}, steps);
    table.add_graph({x, number(f32, 0.3)}, steps);
    for (const Index rows : {1, 4, 20}) {
      table.add_graph(linear_inputs(dtype, {rows}, 128, 192, rows == 4 ? biased : constant),
                      {{ops::Linear{}, {0, 1, 2}},
                       {ops::Split{{96, 96}, -1}, {3}},
                       {activation, {4}},
                       {ops::Mul{}, {6, 5}}});
    }
  }
}

}  // namespace

void linear_cases(Table& table) {
  const Op op = ops::Linear{};
  int turn = 0;
  for (const DType dtype : floating_types) {
    for (const Index rows : {1, 2, 3, 4, 7, 8, 9, 16, 33, 300}) {
      table.add(op, linear_inputs(dtype, {rows}, 256, 192, ++turn));
      table.add(op, linear_inputs(dtype, {rows}, 67, 131, ++turn));
      table.add(op, linear_inputs(dtype, {rows}, 1032, 13, ++turn));
    }
    for (const Sizes& rows : std::vector<Sizes>{{}, {1, 1}, {2, 3}, {2, 1, 9}, {0}, {2, 0}}) {
      table.add(op, linear_inputs(dtype, rows, 64, 40, ++turn));
    }
    for (const Index rows : {1, 20}) {
      table.add(op, linear_inputs(dtype, {rows}, 0, 24, plain));
      table.add(op, linear_inputs(dtype, {rows}, 0, 24, biased));
      table.add(op, linear_inputs(dtype, {rows}, 24, 0, biased));
      table.add(op, linear_inputs(dtype, {rows}, 1, 24, biased));
      table.add(op, linear_inputs(dtype, {rows}, 8, 5003, biased | constant));
      // Positive, so that a lone result cannot cancel; long, so that an f16 sum would stall.
      const Fill positive = normal(0.1, 1);
      for (const Index in : {1, 9000}) {
        table.add(
            op, {tensor(dtype, {rows, in}).with(positive), tensor(dtype, {1, in}).with(positive)});
      }
      table.add_chained(op, linear_inputs(dtype, {rows}, 512, 512, biased | constant));
      table.add_chained(op, linear_inputs(dtype, {rows}, 128, 128, plain));
    }
    table.add_layouts(op, linear_inputs(dtype, {2}, 64, 48, biased), 2);
    table.add_layouts(op, linear_inputs(dtype, {24}, 64, 48, biased | constant), 2);
    for (const Index tokens : {2, 11}) {
      table.add(op, linear_inputs(dtype, {3, tokens}, 32, 24, biased)).inputs[0].layout.order = {
          1, 0, 2};
    }
    table.add(op, linear_inputs(dtype, {1}, 576, 1536, constant));
    // Rows of results that start at every offset within a vector.
    for (const Index out : {9, 66, 135}) {
      table.add(op, linear_inputs(dtype, {2, 9}, 264, out, ++turn));
    }
    table.add_layouts(op, linear_inputs(dtype, {9}, 16, 21, biased | constant), 2);
    table.add_chained(op, linear_inputs(dtype, {70}, 128, 2051, biased));
    for (const bool has_bias : {false, true}) {
      std::vector<Step> steps{{ops::Matmul{}, {0, 1}}};
      if (has_bias) steps.push_back({ops::Add{}, {3, 2}});
      table.add_graph(
          {tensor(dtype, {2, 9, 16}), tensor(dtype, {16, 21}).constant(), tensor(dtype, {21})},
          steps);
    }
    add_epilogue(table, linear_inputs(dtype, {9}, 16, 21, plain), Op(), true).inputs[3].shape = {
        21};
  }
  table.add(op, linear_inputs(bf16, {1}, 2048, 3072, constant));
  table.add(op, linear_inputs(bf16, {8}, 2048, 3072, constant));
  table.add(op, linear_inputs(bf16, {8}, 8192, 256, constant));
  table.add(op, linear_inputs(f16, {4}, 14336, 136, biased | constant));
  table.add(op, linear_inputs(bf16, {1}, 16, 128256, constant));
  table.add(op, linear_inputs(f16, {2, 64}, 384, 1536, biased | constant));
  table.add(op, linear_inputs(bf16, {70000}, 8, 8, biased));
}

void matmul_cases(Table& table) {
  const std::vector<std::pair<Sizes, Sizes>> shapes{{{17, 33}, {33, 9}},
                                                    {{1, 64}, {64, 48}},
                                                    {{48, 64}, {64, 1}},
                                                    {{9, 1}, {1, 7}},
                                                    {{64}, {64, 24}},
                                                    {{24, 64}, {64}},
                                                    {{40}, {3, 40, 8}},
                                                    {{3, 8, 40}, {40}},
                                                    {{5, 7, 13}, {5, 13, 3}},
                                                    {{4, 16, 32}, {32, 24}},
                                                    {{16, 32}, {4, 32, 24}},
                                                    {{1, 16, 32}, {4, 32, 24}},
                                                    {{2, 1, 8, 16}, {3, 16, 8}},
                                                    {{2, 3, 1, 5, 8}, {2, 1, 4, 8, 6}},
                                                    {{0, 8}, {8, 4}},
                                                    {{4, 8}, {8, 0}},
                                                    {{4, 0}, {0, 8}},
                                                    {{3, 4, 0}, {3, 0, 8}},
                                                    {{0}, {0}},
                                                    {{0, 4, 8}, {8, 4}},
                                                    {{130, 200}, {200, 72}},
                                                    {{2, 6, 64, 32}, {2, 6, 32, 64}},
                                                    {{70000, 1, 2}, {70000, 2, 2}}};
  const Op op = ops::Matmul{};
  for (const DType dtype : floating_types) {
    for (const auto& [left, right] : shapes)
      table.add(op, {tensor(dtype, left), tensor(dtype, right)});
    for (const Index size : {1, 1000}) {
      const Input positive = tensor(dtype, {size}).with(normal(0.1, 1));
      table.add(op, {positive, positive});
    }
    const Input a = tensor(dtype, {3, 24, 32});
    const Input b = tensor(dtype, {3, 32, 16});
    table.add_layouts(op, {a, b}, 3);
    table.add(op, {a.transposed(), b.transposed()});
    table.add(op, {a.laid({.order = {1, 2, 0}}), b.laid({.repeated = 1})});
    table.add(op, {tensor(dtype, {2, 64}), tensor(dtype, {64, 40}).transposed().constant()});
    // The scores of an attention that is written out: heads split off from rows of tokens.
    table.add(op, {tensor(dtype, {2, 4, 19, 32}).laid({.order = {0, 2, 1, 3}}),
                   tensor(dtype, {2, 4, 32, 19}).laid({.order = {0, 3, 1, 2}})});
    table.add_chained(op, {tensor(dtype, {2, 32, 32}), tensor(dtype, {2, 32, 32})});
  }
}

void fused_cases(Table& table) {
  for (const DType dtype : floating_types) {
    epilogue_cases(table, dtype);
    gate_cases(table, dtype);
  }
  add_epilogue(table, linear_inputs(bf16, {1}, 8192, 2048, constant), Op(), true);
  add_epilogue(table, linear_inputs(f16, {2, 48}, 384, 1536, biased | constant), ops::Gelu{},
               false);
}

}  // namespace runner::test
