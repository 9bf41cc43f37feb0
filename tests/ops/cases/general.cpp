#include "ops/cases/tables.h"
#include "ops/reference/reference.h"
#include "runner/context.h"
#include "runner/op_def.h"

namespace runner::test {
namespace {

const std::vector<Sizes> edge_shapes{{}, {0}, {1}, {3, 0}, {1031}, {4, 64}};

Input special(DType dtype) {
  return tensor(dtype, {72}).with(cycle({not_a_number, inf, -inf, 0, 1.5, -2.5, 0.5}));
}

void function_cases(Table& table) {
  // Each function of one operand that has a reference gets these cases.
  const References references = elementwise_references();
  for (const OpDef& def : Context({.device = Device::cpu()}).ops()) {
    if (def.inputs.size() != 1 || !def.params.empty() || !references.contains(def.name)) continue;
    const Op op(def.name);
    // Around 4, erfc is below the normal numbers of f16.
    const Fill values = normal(0.5, op == ops::Erfc{} ? 1 : 4);
    for (const DType dtype : floating_types) {
      for (const Sizes& shape : edge_shapes) table.add(op, {tensor(dtype, shape).with(values)});
      table.add(op, {special(dtype)}).note("special values");
      table.add(op, {tensor(dtype, {5, 16}).with(values).transposed()});
    }
    if (def.summary.ends_with("Floating.")) continue;
    for (const DType dtype : integer_types)
      table.add(op, {tensor(dtype, {37}).with(between(dtype == u8 ? 0 : -9, 9))});
  }
  for (const DType dtype : floating_types) {
    const Input base = tensor(dtype, {3, 40}).with(normal(0.5, 3));
    table.add_layouts(ops::Pow{}, {base, tensor(dtype, {40})}, 2);
    for (const double exponent : {2.0, 3.0, 0.0, -1.0, 0.5})
      table.add(ops::Pow{}, {special(dtype), number(f32, exponent)});
    table.add(ops::Pow{}, {number(i64, 2), base});
    table.add(ops::Pow{}, {tensor(dtype, {0}), number(i64, 2)});
  }
  for (const Op& op : std::vector<Op>{ops::Atan2{}, ops::Hypot{}, ops::Copysign{}}) {
    for (const DType dtype : floating_types)
      table.add_layouts(op, {tensor(dtype, {3, 40}), tensor(dtype, {40})}, 2);
    table.add(op, {special(f32), tensor(f32, {72}).with(cycle({-inf, 0, -0., 3e30, -2}))})
        .note("special values");
  }
  for (const Op& op : std::vector<Op>{ops::Asin{}, ops::Acos{}, ops::Erfinv{}})
    table.add(op, {tensor(f32, {999}).with(normal(0.28)).with(plant(1, {0})).with(plant(-1, {1}))});
  table.add(ops::Digamma{}, {tensor(f32, {999}).with(normal(3))});
  for (const Op& op : std::vector<Op>{ops::Expm1{}, ops::Log1p{}, ops::Sinh{}, ops::Atanh{}}) {
    table.add(op, {tensor(f32, {99}).with(normal(1e-9))}).note("near zero");
    table.add(op, {tensor(f32, {99}).with(normal(0.25))});
  }
  for (const Op& op : std::vector<Op>{ops::Sinh{}, ops::Cosh{}})
    table.add(op, {tensor(f32, {2}).with(cycle({89, -89}))}).note("exp would overflow");
  table.add(ops::Pow{},
            {tensor(i64, {400}).with(between(-4, 5)), tensor(i32, {400}).with(between(-3, 50))});
}

void division_cases(Table& table) {
  constexpr Index least = std::numeric_limits<Index>::min();
  for (const Op& op :
       std::vector<Op>{ops::FloorDivide{}, ops::TruncDivide{}, ops::Remainder{}, ops::Fmod{}}) {
    for (const DType dtype : floating_types) {
      for (const Sizes& shape : edge_shapes)
        table.add(op, {tensor(dtype, shape).with(normal(40)), tensor(dtype, shape)});
      table.add_layouts(op, {tensor(dtype, {3, 40}).with(normal(9)), tensor(dtype, {40})}, 2);
      table.add(op, {tensor(dtype, {9}).with(cycle({1, -1, 3})), number(f32, 0.1F)})
          .note("a quotient that rounds up to an integer");
      table
          .add(op, {special(dtype),
                    tensor(dtype, {72}).with(cycle({not_a_number, inf, -inf, 0, 0.5, -2}))})
          .note("special values");
    }
    for (const DType dtype : integer_types) {
      const Input x = tensor(dtype, {5, 67});
      table.add(op, {x, tensor(dtype, {67}).with(cycle({7, -3, 1, -1, 100}))});
      table.add(op, {x.transposed(), number(i64, -7)});
      table.add(op, {listed(dtype, {5, 7, 9}), listed(dtype, {2, 0, 4})}).faults_on(7);
      // Only the first of these may be one kernel, since a chain reports no fault.
      table.add_graph({x, number(i64, 7)}, {{ops::Neg{}, {0}}, {op, {2, 1}}});
      table.add_graph({listed(dtype, {9}), number(i64, 0)}, {{ops::Abs{}, {0}}, {op, {2, 1}}})
          .faults_on(9);
      table.add_graph({listed(dtype, {9}), listed(dtype, {0})}, {{ops::Abs{}, {0}}, {op, {2, 1}}})
          .faults_on(9);
    }
    table.add(op, {listed(i64, {least, least, least + 1}), listed(i64, {-1, 3, least})})
        .note("the least integer");
  }
  for (const Op& op : std::vector<Op>{ops::Remainder{}, ops::Fmod{}})
    table.add(op, {tensor(f32, {3}).with(cycle({1.7e9, -1e20, 3e38})), number(i64, 60)});
}

void assertion_cases(Table& table) {
  for (const Sizes& shape : edge_shapes)
    table.add(ops::Assert{}, {tensor(boolean, shape).with(cycle({1}))});
  const Input holds = tensor(boolean, {3, 700}).with(cycle({1}));
  const Input values = tensor(i32, {700}).with(plant(-41, {699}));
  table.add(ops::Assert{}, {holds.transposed(), values});
  table.add(ops::Assert{"too low"}, {holds.with(plant(0, {1399})), values}).faults_on(-41);
}

void comparison_cases(Table& table) {
  for (const Op& op : std::vector<Op>{ops::Eq{}, ops::Ne{}, ops::Lt{}, ops::Le{}, ops::Gt{},
                                      ops::Ge{}, ops::LogicalAnd{}, ops::LogicalOr{}}) {
    for (const DType dtype : {f32, f16, bf16, i8, u8, i32, i64, boolean}) {
      const auto small = [&](Sizes shape) {
        return tensor(dtype, std::move(shape)).with(between(0, dtype == boolean ? 2 : 3));
      };
      table.add(op, {small({7, 33}), small({33})});
      table.add(op, {small({16, 8}).transposed(), small({16, 1})});
      table.add(op, {small({1}), number(i64, 1)});
      table.add(op, {small({0}), small({})});
    }
    for (const DType dtype : floating_types) {
      table
          .add(op,
               {special(dtype), tensor(dtype, {72}).with(cycle({not_a_number, inf, 0, 1.5, -inf}))})
          .note("special values");
      for (const double value : {0.1, 1e-6, 70000.0}) {
        table.add(op, {tensor(dtype, {6}).with(cycle({0.1, 1e-6, inf, 65504})), number(f32, value)})
            .note("a number that is rounded");
      }
    }
    table
        .add(op, {listed(i64, {Index{1} << 60, (Index{1} << 60) + 1}),
                  listed(i64, {(Index{1} << 60) + 1})})
        .note("equal as float64");
    table.add(op, {tensor(i32, {9}).with(between(0, 5)), number(f32, 2.5)});
  }
}

void selection_cases(Table& table) {
  for (const DType dtype : {f32, f16, bf16, i8, i64}) {
    const Input x = tensor(dtype, {3, 40});
    for (const Sizes& shape : edge_shapes) {
      table.add(ops::Where{}, {tensor(boolean, shape), tensor(dtype, shape), tensor(dtype, shape)});
      table.add(ops::Clamp{}, {tensor(dtype, shape), number(i64, 0), number(i64, 1)});
      table.add(ops::Fill{}, {tensor(dtype, shape), number(f32, -2.5)});
    }
    table.add_layouts(ops::Where{}, {tensor(boolean, {3, 40}), x, x}, 2);
    table.add(ops::Where{}, {tensor(boolean, {2, 1, 40}), x, number(f32, -inf)});
    table.add(ops::Where{}, {tensor(boolean, {3, 1}), tensor(f32, {40}), x});
    table.add_layouts(ops::Clamp{}, {x, tensor(dtype, {40}), tensor(dtype, {3, 1})}, 2);
    table.add(ops::Clamp{}, {x, number(f32, -0.5)});
    table.add(ops::Clamp{}, {x, {}, number(i64, 0)});
    table.add_chained(ops::Clamp{}, {x, number(i64, 0), number(i64, 6)});
    table.add(ops::Fill{}, {x.transposed(), tensor(i32, {})});
  }
  table.add(ops::Where{}, {tensor(boolean, {9}), number(i64, 1), number(f32, 0.5)});
  table
      .add(ops::Clamp{}, {special(f16), tensor(f16, {72}).with(cycle({0, not_a_number, -1})),
                          tensor(f16, {72}).with(cycle({1, -2, 1, not_a_number, inf}))})
      .note("special values");
}

void sort_cases(Table& table, DType dtype) {
  const Input ties = tensor(dtype, {3, 300}).with(between(0, dtype == boolean ? 2 : 9));
  for (const Index length : {0, 1, 31, 32, 33, 64, 65, 1000}) {
    table.add(ops::Sort{.descending = length % 2 == 1}, {tensor(dtype, {3, length})});
    for (const Index k : {Index{0}, length / 3, length})
      table.add(ops::Topk{.k = k, .largest = length % 2 == 0}, {tensor(dtype, {2, length})});
  }
  table.add(ops::Sort{.descending = true}, {ties}).note("ties");
  table.add(ops::Topk{40}, {ties}).note("ties");
  table.add(ops::Sort{0}, {tensor(dtype, {70, 2, 3})});
  table.add(ops::Topk{2, 1}, {tensor(dtype, {4, 50, 3}).transposed()});
}

}  // namespace

void math_cases(Table& table) {
  function_cases(table);
  division_cases(table);
  assertion_cases(table);
  comparison_cases(table);
  selection_cases(table);
}

void reduction_cases(Table& table) {
  for (const DType dtype : {f32, f16, bf16, i8, i64, boolean}) {
    // Away from zero, so that a lone sum cannot cancel, and small enough for f16.
    const auto values = [&](Sizes shape) {
      const Input input = tensor(dtype, std::move(shape));
      return is_floating(dtype) ? input.with(normal(0.05, 0.1)) : input;
    };
    const std::vector<std::pair<Sizes, Sizes>> shapes{{{}, {}},
                                                      {{1}, {0}},
                                                      {{0, 5}, {1}},
                                                      {{7, 33}, {-1}},
                                                      {{7, 33}, {0}},
                                                      {{4, 1024}, {1}},
                                                      {{100'000}, {0}},
                                                      {{30'001, 3}, {0}},
                                                      {{3000, 2}, {1}},
                                                      {{2, 40, 7, 7}, {2, 3}},
                                                      {{3, 5, 16}, {0, 2}},
                                                      {{3, 5, 16}, {}}};
    for (const auto& [shape, axes] : shapes) {
      const bool keepdim = shape.size() % 2 == 0;
      const Input x = values(shape);
      for (const Op& op : std::vector<Op>{ops::Sum{axes, keepdim}, ops::Amax{axes, keepdim},
                                          ops::Amin{axes, keepdim}})
        table.add(op, {x});
      if (is_floating(dtype)) {
        table.add(ops::Mean{axes, keepdim}, {x});
        table.add(ops::Var{axes, keepdim}, {x});
        table.add(ops::Std{axes, keepdim, 0}, {x});
      }
      // Most factors are 1, so that a long product neither vanishes nor overflows.
      const Input factors = tensor(dtype, shape).with(cycle({1}));
      const Index last = count(shape) - 1;
      table.add(ops::Prod{axes, keepdim},
                {last < 0 ? factors : factors.with(plant(-3, {0, last / 2, last}))});
      if (axes.size() > 1) continue;
      const auto dim = axes.empty() ? std::nullopt : std::optional(axes[0]);
      table.add(ops::Max{dim, keepdim}, {x});
      table.add(ops::Min{dim, keepdim}, {x});
      if (dim) table.add(ops::Cumsum{*dim}, {x});
    }
    table.add(ops::Sum{Sizes{1}}, {values({3, 0})});
    table.add(ops::Prod{Sizes{1}}, {values({3, 0})});
    table.add(ops::Prod{Sizes{1}}, {tensor(dtype, {33, 5})});
    table.add(ops::Cumsum{0}, {values({3, 17'000})});
    table.add(ops::Cumsum{0}, {values({1001, 37})});
    sort_cases(table, dtype);
    if (!is_floating(dtype)) continue;
    table.add(ops::Mean{Sizes{1}}, {values({3, 0})});
    table.add_layouts(ops::Sum{Sizes{1}}, {values({3, 8, 40})}, 2);
    for (const Sizes& shape : std::vector<Sizes>{{1, 49, 8}, {3, 130, 24}, {2, 1501, 72}}) {
      table.add(ops::Sum{Sizes{1}}, {values(shape)});
      table.add(ops::Mean{Sizes{0, 1}, true}, {values(shape)});
    }
    table.add_chained(ops::Mean{Sizes{1}}, {values({2, 1501, 72})});
    table.add(ops::Var{Sizes{1}, false, 0}, {values({3, 0})});
    table.add(ops::Var{Sizes{1}, false, 7.5}, {values({3, 4})}).note("no degree of freedom");
    table.add(ops::Var{}, {tensor(dtype, {999}).with(normal(4, 1000))}).note("a large mean");
    table.add_layouts(ops::Std{Sizes{1}}, {values({3, 8, 40})}, 2);
    table.add_layouts(ops::Max{2}, {tensor(dtype, {3, 8, 40})}, 2);
    table.add_layouts(ops::Cumsum{1}, {values({3, 8, 40})}, 3);
    table.add_layouts(ops::Topk{5}, {tensor(dtype, {3, 40})}, 2);
    table.add_chained(ops::Sum{}, {values({100'000})});
    for (const Op& op : std::vector<Op>{ops::Max{0}, ops::Min{0}, ops::Sort{}, ops::Topk{20},
                                        ops::Sum{}, ops::Prod{}, ops::Var{}})
      table.add(op, {special(dtype)}).note("special values");
    table.add(ops::Min{0}, {tensor(dtype, {100'000}).with(plant(not_a_number, {70'001, 90'000}))})
        .note("NaN");
    table.add(ops::Topk{50}, {tensor(dtype, {1, 128'256})});
  }
  const Input extremes = tensor(f32, {4}).with(cycle({1e30, 2e30, 1e-30, 3e-30}));
  for (const Op& op : std::vector<Op>{ops::Prod{}, ops::Std{}})
    table.add(op, {extremes}).note("f32 would overflow on the way");
}

void indexing_cases(Table& table) {
  const auto below = [](Index limit, DType dtype, Sizes shape) {
    return tensor(dtype, std::move(shape)).with(between(0, limit));
  };
  // Each row names distinct places of 9.
  const Input distinct = tensor(i64, {3, 4}).with(cycle({8, 0, 5, 2, 7}));
  for (const DType dtype : all_types) {
    const Input x = tensor(dtype, {5, 9, 16});
    table.add(ops::Concat{1}, {x, tensor(dtype, {5, 0, 16}), tensor(dtype, {5, 1, 16})});
    table.add(ops::Concat{-1},
              {tensor(dtype, {3, 7}), tensor(dtype, {3, 16}), tensor(dtype, {3, 1})});
    table.add(ops::Concat{}, {tensor(dtype, {1})});
    table.add(ops::Gather{1}, {x, below(9, i64, {4, 20, 3})});
    table.add(ops::Gather{2}, {x, below(16, i64, {4, 9, 20})});
    for (const Index dim : {0, 1, -1}) table.add(ops::IndexSelect{dim}, {x, below(5, i32, {7})});
    table.add(ops::Scatter{1}, {tensor(dtype, {4, 9}), distinct, tensor(dtype, {3, 6})});
    table.add(ops::Scatter{-1}, {tensor(dtype, {3, 9}), distinct, number(f32, 1.5)});
    table.add(ops::Scatter{}, {tensor(dtype, {9}), listed(i32, {2, 7, 2, 2}), number(f32, 1.5)})
        .note("one value, to one place twice");
    for (const Dims& size : std::vector<Dims>{{}, {0}, {3, 1111}})
      table.add(ops::Full{size, -2.5, dtype}, {});
    table.add(ops::Arange{-3, 100, 7, dtype}, {});
    table.add(ops::Expand{{2, -1, 9, 4}}, {tensor(dtype, {5, 1, 4})});
  }
  for (const DType dtype : floating_types) {
    const Input x = tensor(dtype, {3, 9, 16});
    table.add_layouts(ops::Concat{1}, {x, x}, 3);
    table.add_layouts(ops::Gather{2}, {x, below(16, i32, {3, 9, 5})}, 3);
    table.add_layouts(ops::IndexSelect{1}, {x, below(9, i64, {4})}, 3);
    table.add_layouts(ops::Scatter{1}, {tensor(dtype, {3, 9}), distinct, tensor(dtype, {3, 4})}, 2);
    table.add_layouts(ops::Expand{{4, 3, 9, 16}}, {x}, 4);
    table.add_chained(ops::Concat{}, {x, x});
    table.add(ops::Concat{},
              {x, tensor(i32, {1, 9, 16}).with(between(0, 9)), tensor(f16, {2, 9, 16})});
    table.add(ops::IndexSelect{}, {x, below(3, i32, {0})});
    table.add(ops::Gather{}, {x, below(3, i32, {0, 2, 2})});
    table.add(ops::Scatter{}, {x, below(3, i32, {0, 2, 2}), x});
    table.add(ops::IndexSelect{1}, {x, listed(i32, {0, 9})}).faults_on(9);
    table.add(ops::Gather{}, {tensor(dtype, {5}), listed(i64, {1, 4294967297})})
        .faults_on(4294967297);
    table.add(ops::Scatter{}, {tensor(dtype, {5}), listed(i32, {2, -1}), tensor(dtype, {2})})
        .faults_on(-1);
    table.add(ops::Full{{7}, -inf, dtype}, {});
    table.add(ops::Expand{{0, 4}}, {tensor(dtype, {1, 4})});
  }
  for (const auto& [start, end, step] :
       std::vector<std::array<Index, 3>>{{0, 0, 1},
                                         {5, 2, 1},
                                         {0, 1, 1},
                                         {0, 70'000, 1},
                                         {10, -3, -4},
                                         {Index{1} << 60, (Index{1} << 60) + 9, 3}}) {
    table.add(ops::Arange{start, end, step}, {});
  }
}

}  // namespace runner::test
