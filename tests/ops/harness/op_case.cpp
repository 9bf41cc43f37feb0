#include "ops/harness/op_case.h"

#include <numeric>
#include <utility>

#include "runner/ops/elementwise.h"
#include "src/base/format.h"

namespace runner::test {
namespace {

std::vector<std::size_t> first_values(std::size_t how_many) {
  std::vector<std::size_t> values(how_many);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

std::vector<Layout> unusual_layouts(std::size_t rank, bool is_written) {
  std::vector<Layout> layouts{{.offset = 1}};
  if (rank >= 1) layouts.push_back({.step = 2});
  if (rank >= 2) {
    // One padding keeps rows aligned, and so stays on the fast paths.
    layouts.insert(layouts.end(), {{.padding = 16}, {.padding = 3}, transposed_layout(rank)});
    if (!is_written) layouts.push_back({.repeated = 0});
  }
  return layouts;
}

}  // namespace

OpCase& OpCase::note(std::string words) {
  remark = std::move(words);
  return *this;
}

OpCase& OpCase::faults_on(std::int64_t value) {
  fault = value;
  return note(text("fault on {}", value));
}

OpCase& OpCase::into(Layout layout) {
  output_layout = std::move(layout);
  return *this;
}

std::string to_string(const OpCase& op_case) {
  std::vector<Op> ops;
  ops.reserve(op_case.steps.size());
  for (const Step& step : op_case.steps) ops.push_back(step.op);
  return text("{} of {}{}", join(ops, " > "), join(op_case.inputs),
              op_case.remark.empty() ? "" : " (" + op_case.remark + ")");
}

OpCase& Table::add(Op op, std::vector<Input> inputs) {
  Step step{std::move(op), first_values(inputs.size())};
  return add_graph(std::move(inputs), {std::move(step)});
}

OpCase& Table::add_graph(std::vector<Input> inputs, std::vector<Step> steps) {
  cases.push_back({std::move(inputs), std::move(steps)});
  return cases.back();
}

void Table::add_layouts(const Op& op, const std::vector<Input>& inputs, std::size_t result_rank) {
  add(op, inputs);
  std::vector<Input> misaligned = inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].is_tensor()) continue;
    misaligned[i].layout.offset = 1;
    const bool is_written = inputs[i].kind == Input::Kind::state;
    for (const Layout& layout : unusual_layouts(inputs[i].shape.size(), is_written)) {
      add(op, inputs).inputs[i].layout = layout;
    }
  }
  add(op, misaligned).into({.offset = 1});
  if (result_rank == 0) return;
  for (const Layout& layout : unusual_layouts(result_rank, true)) add(op, inputs).into(layout);
}

void Table::add_chained(Op op, std::vector<Input> inputs) {
  const std::size_t negated = inputs.size();
  Step step{std::move(op), first_values(inputs.size())};
  step.operands[0] = negated;
  add_graph(std::move(inputs), {{ops::Neg{}, {0}}, std::move(step), {ops::Neg{}, {negated + 1}}});
}

}  // namespace runner::test
