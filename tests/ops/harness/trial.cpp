#include "ops/harness/trial.h"

#include <algorithm>
#include <regex>
#include <utility>

#include "ops/harness/compare.h"
#include "ops/reference/reference.h"
#include "src/base/fnv.h"
#include "src/base/format.h"

namespace runner::test {
namespace {

/// FNV-1a of the name, so that a case keeps its values when others come and go.
std::uint64_t seed_of(const OpCase& op_case) { return fnv_hash(to_string(op_case)); }

}  // namespace

Trial::Trial(const OpCase& op_case, Device device, std::size_t guard_bytes)
    : device_(device), guard_bytes_(guard_bytes), graph_("case"), fault_(op_case.fault) {
  Random random(seed_of(op_case));
  std::vector<Array> values;
  std::vector<Operand> operands;
  for (const Input& input : op_case.inputs) {
    values.push_back(input.generate(random));
    operands.push_back(add_input(input, values.back(), text("x{}", operands.size())));
  }

  std::size_t first_result = 0;
  for (const Step& step : op_case.steps) {
    Operands arrays;
    std::vector<Operand> inputs;
    for (const std::size_t id : step.operands) {
      const bool absent =
          id < op_case.inputs.size() && op_case.inputs[id].kind == Input::Kind::absent;
      arrays.push_back(absent ? nullptr : &values[id]);
      inputs.push_back(operands[id]);
    }
    const Reference& reference = reference_for(step.op.name);
    exact_ = exact_ && reference.exact;
    Results results = reference.compute(step.op, arrays);
    // The same few names in every case let cases share the contexts that force kernels on them.
    last_node_ = text("step{}", &step - op_case.steps.data());
    const std::vector<std::string> unnamed(results.size());
    for (const Value& value : graph_.add(step.op, inputs, last_node_, unnamed)) {
      operands.emplace_back(value);
    }
    first_result = values.size();
    for (Array& result : results) values.push_back(std::move(result));
  }

  // The first results are the states' next versions.
  const std::size_t states = written_.size();
  std::vector<std::size_t> results = op_case.results;
  for (std::size_t id = first_result; op_case.results.empty() && id < values.size(); ++id)
    results.push_back(id);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const std::size_t id = results[i];
    if (i >= states) {
      const Array& result = values[id];
      const Layout& layout = op_case.output_layout;
      const std::string name = text("y{}", i);
      graph_.output(name, std::get<Value>(operands[id].held));
      written_.push_back(
          {text("{} {}", name, to_string(layout, result.dtype, result.shape)),
           {device, result.dtype, result.shape, layout, Poison::output, guard_bytes}});
      bindings_.outputs.push_back(written_.back().memory.tensor());
    }
    written_.at(i).expected = std::move(values[id]);
  }
}

Operand Trial::add_input(const Input& input, const Array& values, const std::string& name) {
  if (input.kind == Input::Kind::absent) return {};
  if (input.kind == Input::Kind::number) {
    if (input.dtype == DType::boolean) return values.integers[0] != 0;
    return is_floating(input.dtype) ? Operand(values.reals[0]) : Operand(values.integers[0]);
  }
  const bool is_state = input.kind == Input::Kind::state;
  GuardedTensor memory(device_, input.dtype, input.shape, input.layout,
                       is_state ? Poison::output : Poison::input, guard_bytes_);
  memory.assign(values);
  memory.reset();
  const Tensor tensor = memory.tensor();
  (is_state ? written_ : read_).push_back({name, std::move(memory)});
  if (input.kind == Input::Kind::constant) return graph_.constant(name, tensor);
  (is_state ? bindings_.states : bindings_.inputs).push_back(tensor);
  const Dims shape = to_dims(input.shape);
  return is_state ? graph_.state(name, input.dtype, shape) : graph_.input(name, input.dtype, shape);
}

// Setup refuses outputs of another type or shape, which checks the shape rule against the
// reference.
Plan Trial::setup(const OpsRunner& runner) const {
  return runner.setup(bindings_.inputs, bindings_.states, bindings_.outputs);
}

std::string Trial::run(const OpsRunner& runner, const Plan& plan, Stream stream, bool bound) const {
  const GuardedTensor workspace(device_, DType::u8, {static_cast<Index>(plan.workspace_bytes())},
                                {}, Poison::workspace, guard_bytes_);
  workspace.reset();
  for (const Slot& slot : written_) slot.memory.reset();
  Bindings bindings = bindings_;
  bindings.workspace = workspace.tensor();

  std::string problems;
  if (bound) {
    const Execution execution = plan.bind(bindings);
    execution.launch(stream);
    problems = check_fault([&] { execution.check(); });
  } else {
    const Enqueued work = runner.execute(plan, bindings, stream);
    problems = check_fault([&] { work.check(); });
  }
  problems += check_memory();
  if (const std::string stray = workspace.check_guards(); !stray.empty()) {
    problems += "\n    workspace: " + stray;
  }
  return problems;
}

std::string Trial::check_fault(const std::function<void()>& check) const {
  try {
    check();
  } catch (const Error& error) {
    if (error.code() != Code::data) throw;
    const std::string message = error.what();
    if (!fault_) return "\n    an unexpected fault: " + message;
    const std::size_t node = message.find(last_node_);
    // The value comes first. A later number is a bound, which a bad value often equals.
    const std::string rest =
        node == std::string::npos ? "" : message.substr(node + last_node_.size());
    std::smatch number;
    if (!std::regex_search(rest, number, std::regex(" (-?[0-9]+)")) ||
        number[1] != std::to_string(*fault_)) {
      return text("\n    the fault does not name {} and {}: {}", last_node_, *fault_, message);
    }
    check();  // A fault is reported once.
    return {};
  }
  return fault_ ? "\n    no fault was reported" : "";
}

std::string Trial::check_memory() const {
  std::string problems;
  const auto report = [&](const Slot& slot, const std::string& problem) {
    if (!problem.empty()) problems += text("\n    {}: {}", slot.name, problem);
    return !problem.empty();
  };
  for (const Slot& slot : written_) {
    Array actual;
    report(slot, slot.memory.read(actual));
    report(slot, compare(actual, slot.expected, exact_));
  }
  for (const Slot& slot : read_) {
    // Mended, so that the next kernel is not blamed too.
    if (report(slot, slot.memory.check_unchanged())) slot.memory.reset();
  }
  return problems;
}

}  // namespace runner::test
