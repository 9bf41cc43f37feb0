#include <utility>

#include "ops/cases/tables.h"
#include "runner/ops/serving.h"

namespace runner::test {

void sample_cases(Table& table) {
  const ops::Sample op;
  const auto by_row = [](Index batch, std::vector<double> values) {
    return tensor(f32, {batch}).with(cycle(std::move(values)));
  };
  // The lists' lengths are coprime, so that their values meet in many ways.
  const auto inputs = [&](DType dtype, Index batch, Index vocabulary, double deviation) {
    return std::vector<Input>{tensor(dtype, {batch, vocabulary}).with(normal(deviation)),
                              tensor(i64, {batch}),
                              tensor(dtype == f16 ? i64 : i32, {batch}),
                              by_row(batch, {1, 0.7, 2.5, 0, 1}),
                              tensor(i32, {batch}).with(cycle({50, 0, 1, 3000, -1, 2, 1000000})),
                              by_row(batch, {0.9, 1, 0.3})};
  };
  const auto add_spoilt = [&](DType dtype, std::size_t input, const Fill& fill) -> OpCase& {
    OpCase& added = table.add(op, inputs(dtype, 3, 100, 1));
    added.inputs[input] = added.inputs[input].with(fill);
    return added;
  };
  for (const DType dtype : floating_types) {
    for (const Index vocabulary : {1, 2, 7, 100, 1001})
      table.add(op, inputs(dtype, 105, vocabulary, 2));
    table.add(op, inputs(dtype, 21, 4099, 0.01));
    table.add(op, inputs(dtype, 3, 50257, 3));
    OpCase& tied = table.add(op, inputs(dtype, 105, 200, 1)).note("ties, and -inf");
    tied.inputs[0] = tied.inputs[0].with(cycle({-1, 0, -inf, -0.0, 0.5, -inf, -3}));
    add_spoilt(dtype, 0, plant(not_a_number, {277})).faults_on(2);
    add_spoilt(dtype, 0, plant(inf, {105})).faults_on(1);
  }
  table.add(op, inputs(bf16, 2, 128256, 2));
  table.add(op, inputs(f32, 0, 10, 1));
  add_spoilt(f32, 3, plant(not_a_number, {2})).faults_on(2);
  add_spoilt(f32, 5, plant(not_a_number, {1})).faults_on(1);
  add_spoilt(f32, 3, cycle({-1, 1e-42, 1e30})).note("extreme temperatures");
  add_spoilt(f32, 5, cycle({0, 7, 1e-9})).note("extreme top_p");

  const Input logits = tensor(bf16, {6, 300});
  const Input positions = listed(i32, {0, 1, 2, 3, 4, 5});
  table.add(op, {tensor(f32, {1, 9}).with(cycle({-inf})), number(i64, 1), number(i64, 0)})
      .faults_on(0);
  for (const double bad : {not_a_number, inf}) {
    table.add(op, {logits.with(plant(bad, {307})), number(i64, 1), positions, number(i64, 0)})
        .note("greedy")
        .faults_on(1);
  }
  table.add(op, {logits, number(i64, 7), positions});
  table.add(op, {logits, listed(i64, {7}), positions, number(f32, 0.5), {}, number(f32, 0.75)});
  table.add(op, {logits, tensor(i32, {}), positions, {}, number(i64, 5)});
  table.add_layouts(op, inputs(f16, 6, 40, 1), 1);
  table.add_chained(op, inputs(bf16, 6, 20000, 2));
}

}  // namespace runner::test
