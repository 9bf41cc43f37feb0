#include <cmath>

#include "ops/cases/tables.h"

namespace runner::test {
namespace {

struct Layer {
  Index steps, batch, directions, size;
};

/// All that the op takes.
std::vector<Input> operands(const Op& op, DType dtype, const Layer& layer) {
  const auto [steps, batch, directions, size] = layer;
  const Index rows = size * (op.name == "lstm" ? 4 : op.name == "gru" ? 3 : 1);
  const Input state = tensor(dtype, {directions, batch, size});
  std::vector<Input> inputs{
      tensor(dtype, {steps, batch, directions, rows}),
      tensor(dtype, {directions, rows, size}).with(normal(0.7 / std::sqrt(size))).constant(),
      tensor(dtype, {directions, rows}), state, tensor(i32, {batch}).with(between(0, steps + 1))};
  if (op.name == "lstm")
    inputs.insert(inputs.end(), {state, tensor(dtype, {directions, 3 * size})});
  return inputs;
}

}  // namespace

void recurrent_cases(Table& table) {
  TypeRota types;
  const std::vector<Op> all{ops::Rnn{},
                            ops::Rnn{.reverse = true, .nonlinearity = "relu"},
                            ops::Gru{.reverse = true},
                            ops::Gru{.clip = 1.5, .reset_first = true},
                            ops::Lstm{},
                            ops::Lstm{.reverse = true, .clip = 1}};
  for (const Op& op : all) {
    for (const Layer& layer : std::vector<Layer>{
             {0, 2, 1, 4}, {1, 1, 1, 1}, {7, 3, 2, 33}, {12, 1, 2, 128}, {3, 19, 1, 200}}) {
      std::vector<Input> inputs = operands(op, f32, layer);
      table.add(op, inputs);
      inputs = operands(op, types.next(), layer);
      inputs.resize(2);
      table.add(op, inputs);
    }
    std::vector<Input> inputs = operands(op, f16, {4, 2, 1, 8});
    inputs[0] = inputs[0].laid({{1, 0, 2, 3}});
    table.add(op, inputs);
    inputs[4] = listed(i64, {1, 5});
    table.add(op, inputs).faults_on(5);
  }
}

}  // namespace runner::test
