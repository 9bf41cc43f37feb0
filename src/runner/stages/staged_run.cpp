#include "src/runner/stages/staged_run.h"

#include <algorithm>
#include <set>

#include "runner/ops/control.h"
#include "src/base/arithmetic.h"
#include "src/cache/key.h"
#include "src/core/layout.h"
#include "src/ops/inference.h"
#include "src/ops/op_params.h"
#include "src/runner/plan/planner.h"
#include "src/runner/plan_state.h"

namespace runner {
namespace {

using Tensors = std::vector<Tensor>;

GivenTensors pointers_to(const Tensors& inputs, const Tensors& states, std::size_t outputs) {
  GivenTensors given{{}, {}, std::vector<const Tensor*>(outputs)};
  for (const Tensor& tensor : inputs) given.inputs.push_back(&tensor);
  for (const Tensor& tensor : states) given.states.push_back(&tensor);
  return given;
}

/// One level of a run: the outermost graph, or one call of a body.
struct Frame {
  Tensors slots;
  DimValues dims;

  [[nodiscard]] Tensors at(std::span<const ValueId> ids) const {
    Tensors tensors;
    for (const ValueId id : ids) tensors.push_back(slots[id]);
    return tensors;
  }
};

Plan plan_for(const StagedProgram::Stage& stage, const Tensors& inputs, const Tensors& states,
              const DimValues& dims) {
  const FlatGraph& graph = stage.program->graph;
  std::string key = plan_key(pointers_to(inputs, states, 0));
  for (const std::string& name : graph.dim_names) KeyWriter(key).number(dims.at(name).value());
  detail::ContextState& context = detail::ContextState::of(stage.program->context);
  return stage.plans.get(key, context.options.cache_plans, context.plan_tally, [&] {
    const auto describe = [&](const Tensors& tensors, const std::vector<ValueId>& ids) {
      std::vector<NamedDesc> descs;
      descs.reserve(ids.size());
      for (std::size_t i = 0; i < ids.size(); ++i)
        descs.push_back({canonical(tensors[i].desc()), graph.values[ids[i]].name});
      return descs;
    };
    Signature signature{describe(inputs, graph.inputs),
                        describe(states, graph.states),
                        std::vector<NamedDesc>(graph.outputs.size()),
                        {}};
    for (const std::string& name : graph.dim_names) signature.dims.emplace(name, dims.at(name));
    return detail::PlanState::wrap(
        make_plan(stage.program, signature, {context.options.workspace_limit}));
  });
}

/// The values that a loop gives at each step, one after the other.
class Stack {
 public:
  void push(const Tensor& item, TensorPool& pool, Stream stream, std::int64_t foreseen) {
    if (count_ > 0 && item.shape() != item_)
      fail(Code::shape, "a stacked value is {} at step {}, but was {}", item.shape(), count_,
           item_);
    item_ = item.shape();
    const std::size_t used = count_++ * item.bytes();
    if (item.numel() == 0) return;
    if (used + item.bytes() > memory_.bytes()) {
      const Tensor larger = pool.take_bytes(checked_multiply(
          static_cast<std::int64_t>(item.bytes()), std::max(foreseen, 2 * count_)));
      if (used > 0) copy(part(larger, 0, used), part(memory_, 0, used), stream);
      memory_ = larger;
    }
    copy(part(memory_, used, item.bytes()), bytes_of(item), stream);
  }

  /// A size that no step has told is 0.
  [[nodiscard]] Tensor whole(const ValueType& type, const DimValues& dims, TensorPool& pool) const {
    Shape shape{count_};
    for (std::size_t axis = 1; axis < type.shape.size(); ++axis) {
      const Dim size = type.shape[axis].substitute(dims);
      shape.push_back(count_ > 0 ? item_[axis - 1] : size.is_static() ? size.value() : 0);
    }
    const TensorDesc desc(type.dtype, shape);
    return desc.numel() == 0 ? pool.take(desc) : memory_.view(desc);
  }

 private:
  static Tensor part(const Tensor& memory, std::size_t offset, std::size_t bytes) {
    return memory.view({DType::u8, {static_cast<std::int64_t>(bytes)}}, offset);
  }

  Tensor memory_;
  Shape item_;
  std::int64_t count_ = 0;
};

class StagedRun {
 public:
  StagedRun(const StagedProgram& outermost, TensorPool& pool, Stream stream,
            std::vector<Plan>* plans)
      : outermost_(outermost), pool_(pool), stream_(stream), plans_(plans) {}

  Tensors call(const StagedProgram& program, const GivenTensors& given) {
    const FlatGraph& graph = program.whole->graph;
    Frame frame{Tensors(graph.values.size() + graph.outputs.size()),
                program.ports.signature(given).dims};
    for (std::size_t i = 0; i < graph.inputs.size(); ++i)
      frame.slots[graph.inputs[i]] = *given.inputs[i];
    for (std::size_t i = 0; i < graph.states.size(); ++i) {
      if (given.states[i] == nullptr)
        fail(Code::argument, "the state '{}' is missing", program.ports.states[i].name);
      frame.slots[graph.states[i]] = *given.states[i];
    }
    for (const auto& [slot, tensor] : program.constants) frame.slots[slot] = tensor;
    for (const StagedProgram::Stage& stage : program.stages) {
      if (stage.program != nullptr) launch(program, stage, frame);
      for (const StagedProgram::Step& step : stage.steps) control(graph, step, frame);
      for (const ValueId slot : stage.expired) frame.slots[slot] = {};
    }
    return {frame.slots.begin() + std::ssize(graph.values), frame.slots.end()};
  }

  /// Waits for the stream, and throws the first fault. It leaves none behind for a later run.
  void check() {
    std::exception_ptr first;
    for (const auto& execution : std::exchange(unchecked_, {})) {
      try {
        execution->check();
      } catch (const Error&) {
        if (!first) first = std::current_exception();
      }
    }
    if (first) std::rethrow_exception(first);
  }

 private:
  void launch(const StagedProgram& program, const StagedProgram::Stage& stage, Frame& frame) {
    constexpr std::size_t most_unchecked = 256;
    const Tensors inputs = frame.at(stage.inputs);
    const Tensors states = frame.at(stage.states);
    const Plan plan = plan_for(stage, inputs, states, frame.dims);
    for (std::size_t i = 0; i < stage.outputs.size(); ++i) {
      const bool is_callers =
          &program == &outermost_ && stage.outputs[i] >= std::ssize(program.whole->graph.values);
      frame.slots[stage.outputs[i]] = is_callers ? program.whole->context.empty(plan.outputs()[i])
                                                 : pool_.take(plan.outputs()[i]);
    }
    detail::PlanState& state = detail::PlanState::of(plan);
    if (plans_ != nullptr && listed_.insert(&state).second) plans_->push_back(plan);
    const Bindings bindings{inputs, states, frame.at(stage.outputs),
                            pool_.take_bytes(plan.workspace_bytes())};
    const auto execution = state.executions.get(state.data, bindings, stream_);
    if (std::ranges::count(unchecked_, execution) == 0) unchecked_.push_back(execution);
    execution->launch(stream_);
    if (unchecked_.size() > most_unchecked) check();
  }

  std::vector<std::int64_t> read(const Tensor& tensor) {
    if (tensor.numel() == 0) return {};
    const Tensor host = Tensor::host(DType::u8, {static_cast<std::int64_t>(tensor.bytes())});
    copy(host, bytes_of(tensor), stream_);
    check();
    return host.view(tensor.desc()).to_vector<std::int64_t>();
  }

  Tensors call_body(const FlatNode& node, const StagedProgram& body, const Tensors& operands) {
    const GivenTensors given = pointers_to(operands, {}, body.ports.outputs.size());
    // The errors of the body's own nodes begin with the node's path anyway.
    try {
      return call(body, given);
    } catch (const Error& error) {
      if (std::string_view(error.what()).starts_with(node.path)) throw;
      fail(error.code(), "{}: {}", node.path, error.what());
    }
  }

  Tensors repeat(const FlatGraph& graph, const StagedProgram::Step& step, Tensors operands,
                 const DimValues& dims) {
    const auto loop = bind_params(step.node.op, dims).as<ops::Loop>();
    const std::int64_t trips = loop.trips ? loop.trips->value() : INT64_MAX;
    std::vector<Stack> stacks(step.node.outputs.size() - loop.carried);
    operands.insert(operands.begin(), Tensor());
    for (std::int64_t i = 0; i < trips && (!loop.conditional || read(operands[1])[0] != 0); ++i) {
      operands[0] = pool_.take({DType::i64, {}});
      copy(operands[0], Tensor::from<std::int64_t>({}, {i}), stream_);
      const Tensors results = call_body(step.node, *step.bodies[0], operands);
      std::copy_n(results.begin(), loop.carried, operands.begin() + 1);
      at_place([&] { return step.node.path; },
               [&] {
                 for (std::size_t j = 0; j < stacks.size(); ++j)
                   stacks[j].push(results[loop.carried + j], pool_, stream_,
                                  loop.conditional ? 0 : trips);
               });
    }
    Tensors results(operands.begin() + 1, operands.begin() + 1 + loop.carried);
    for (const Stack& stack : stacks) {
      const ValueType& type = graph.values[step.node.outputs[results.size()]].type;
      results.push_back(stack.whole(type, dims, pool_));
    }
    return results;
  }

  void read_sizes(const FlatNode& node, const Tensor& tensor, DimValues& dims) {
    const std::vector<std::int64_t> values = read(tensor);
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (values[i] < 0) fail(Code::data, "{}: a size cannot be {}", node.path, values[i]);
      dims.insert_or_assign(node.control->names[i], values[i]);
    }
  }

  /// If so, a result must not share its memory with an operand.
  static bool has_writers(const FlatGraph& graph, const FlatNode& node) {
    const auto is_written = [&](ValueId id) { return graph.values[id].overwritten; };
    return std::ranges::any_of(node.inputs, is_written) ||
           std::ranges::any_of(node.outputs, is_written);
  }

  Tensor own_copy(const Tensor& tensor) {
    const Tensor memory = pool_.take_bytes(tensor.bytes());
    if (tensor.numel() > 0) copy(memory, bytes_of(tensor), stream_);
    return memory.view(tensor.desc());
  }

  void control(const FlatGraph& graph, const StagedProgram::Step& step, Frame& frame) {
    const FlatNode& node = step.node;
    const Tensors operands = frame.at(node.inputs);
    Tensors results = operands;
    if (node.op.name == ops::ReadSizes::name) {
      read_sizes(node, operands[0], frame.dims);
    } else if (node.op.name == ops::Loop::name) {
      results = repeat(graph, step, operands, frame.dims);
    } else if (const std::optional<Condition>& condition = node.control->condition) {
      results = call_body(node, *step.bodies[condition->holds(frame.dims) ? 0 : 1], operands);
    } else {
      results = call_body(node, *step.bodies[read(operands[0])[0] != 0 ? 0 : 1],
                          {operands.begin() + 1, operands.end()});
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Tensor& result = results[i];
      const bool is_operand = i < operands.size() && result.data() == operands[i].data();
      const FlatValue& value = graph.values[node.outputs[i]];
      frame.slots[node.outputs[i]] =
          is_operand && has_writers(graph, node) ? own_copy(result) : result;
      for (std::size_t axis = 0; axis < value.type.shape.size(); ++axis) {
        const Dim& size = value.type.shape[axis];
        if (size.is_name()) frame.dims.emplace(to_string(size), result.shape()[axis]);
      }
    }
  }

  const StagedProgram& outermost_;
  TensorPool& pool_;
  Stream stream_;
  std::vector<Plan>* plans_;
  std::set<const detail::PlanState*> listed_;
  std::vector<std::shared_ptr<detail::ExecutionState>> unchecked_;
};

}  // namespace

TensorList run_in_stages(const StagedProgram& program, const GivenTensors& given, TensorPool& pool,
                         Stream stream, std::vector<Plan>* plans) {
  StagedRun run(program, pool, stream, plans);
  Tensors results;
  try {
    results = run.call(program, given);
  } catch (const Error&) {
    if (program.whole->context.device().is_cuda()) gpu::drain(stream);
    // A kernel's fault came first, and may well be the cause.
    run.check();
    throw;
  }
  run.check();
  program.whole->context.synchronize(stream);
  pool.end_run();
  TensorList outputs;
  for (std::size_t i = 0; i < results.size(); ++i)
    outputs.push_back({program.ports.outputs[i].name, results[i]});
  return outputs;
}

}  // namespace runner
