#include "runner/plan/lowering.h"

#include <algorithm>
#include <unordered_map>

#include "kernels/private_ops.h"
#include "runner/inference.h"
#include "runner/op_params.h"
#include "runner/pattern.h"
#include "runner/plan/case_key.h"
#include "runner/plan/selection.h"
#include "runner/values/layout.h"

namespace runner {
namespace {

using Space = PlanBuffer::Space;
using Ready = std::shared_ptr<const ReadyKernel>;

/// Where a value's elements lie.
struct Placed {
  TensorDesc desc;
  BufferRef ref;
};

class Lowering {
 public:
  Lowering(std::shared_ptr<const Program> program, Signature signature, std::size_t scratch_limit)
      : plan_{std::move(program), std::move(signature)},
        graph_(plan_.program->graph),
        context_(plan_.context()),
        types_(graph_.values.size()),
        placed_(graph_.values.size()) {
    problem_.gpu = context_.gpu;
    problem_.tf32 = context_.options.tf32;
    problem_.deterministic = context_.options.deterministic;
    problem_.scratch_limit = scratch_limit;
    problem_.services = &context_.services;
  }

  PlanData run() && {
    const Signature& signature = plan_.signature;
    for (const auto& [actual, declared, place] : graph_.checks) {
      const Dim found = actual.substitute(signature.dims);
      const Dim wanted = declared.substitute(signature.dims);
      if (found != wanted) fail(Code::shape, "{} must have size {}, not {}", place, wanted, found);
    }
    plan_.written.resize(signature.ports());
    for (std::size_t i = 0; i < graph_.inputs.size(); ++i) {
      place_port(graph_.inputs[i], signature.inputs[i], i);
    }
    for (std::size_t i = 0; i < graph_.states.size(); ++i) {
      place_port(graph_.states[i], signature.states[i], signature.inputs.size() + i);
    }
    for (const FlatNode& node : graph_.nodes) {
      if (node.entry == nullptr) {
        at_node(node, [&] { deliver(node); });
      } else if (node.parts.empty()) {
        lower_op(node);
      } else {
        lower_fused(node);
      }
    }
    return std::move(plan_);
  }

 private:
  template <class Body>
  void at_node(const FlatNode& node, const Body& body) {
    at_place([&]() -> const std::string& { return node.path; }, body);
  }

  BufferRef add_buffer(const PlanBuffer& buffer) {
    plan_.buffers.push_back(buffer);
    return {static_cast<BufferId>(plan_.buffers.size() - 1)};
  }

  Placed intermediate(const TensorDesc& desc, ValueId value) {
    return {desc, add_buffer({Space::workspace, value, desc.bytes()})};
  }

  void place_port(ValueId id, const TensorDesc& desc, std::size_t port) {
    types_[id] = {desc.dtype, to_dims(desc.shape)};
    placed_[id] = {desc, add_buffer({Space::port, id, desc.bytes(), port})};
  }

  const Placed& place_of(ValueId id) {
    if (placed_[id].ref.buffer == no_buffer) {
      const Tensor& constant = graph_.values[id].tensor;
      placed_[id] = {canonical(constant.desc()),
                     add_buffer({Space::constant, id, constant.bytes()})};
    }
    return placed_[id];
  }

  /// Runs the node's shape rule, and leaves its op with static parameters in `problem_`.
  void infer(const FlatNode& node) {
    problem_.op = node.op;
    if (node.dynamic_params)
      problem_.op = bind_params(std::move(problem_.op), plan_.signature.dims);
    graph_.operands(
        node,
        [&](ValueId id) {
          const FlatValue& value = graph_.values[id];
          return value.kind == GraphData::Kind::constant ? &value.type : &types_[id];
        },
        operands_);
    std::vector<ValueType> types = infer_types(node.entry->def, problem_.op, operands_);
    if (types.size() != node.outputs.size()) {
      fail(Code::graph, "the number of outputs of {} depends on the sizes", node.op.name);
    }
    for (std::size_t i = 0; i < types.size(); ++i) types_[node.outputs[i]] = std::move(types[i]);
  }

  void lower_op(const FlatNode& node) {
    at_node(node, [&] {
      infer(node);
      node.entry->def.view ? lower_view(node) : static_cast<void>(lower_kernel(node));
    });
  }

  void lower_fused(const FlatNode& node) {
    for (const FlatNode& part : node.parts) at_node(part, [&] { infer(part); });
    problem_.op = node.op;
    bool taken = false;
    at_node(node, [&] { taken = !node.entry->kernels.empty() && lower_kernel(node); });
    if (taken) return;
    for (const FlatNode& part : node.parts) lower_op(part);
  }

  void lower_view(const FlatNode& node) {
    Placed input = place_of(node.inputs[0]);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const ValueType& type = types_[node.outputs[i]];
      const Shape shape = to_shape(type.shape);
      std::optional<View> view = node.entry->def.view(problem_.op, input.desc, i, shape);
      if (!view) {
        input = copied(node, 0, input);
        view = node.entry->def.view(problem_.op, input.desc, i, shape);
      }
      if (!view) fail(Code::graph, "{} gives no view of a contiguous input", node.op.name);
      TensorDesc desc = canonical({type.dtype, shape, view->strides});
      const std::size_t offset = desc.numel() == 0 ? 0 : view->offset * size_of(input.desc.dtype);
      if (offset > input.desc.bytes() || offset + desc.bytes() > input.desc.bytes()) {
        fail(Code::shape, "the view {} does not fit in {}", desc, input.desc);
      }
      desc.alignment = alignment_of(offset, input.desc.alignment);
      placed_[node.outputs[i]] = {desc, {input.ref.buffer, input.ref.offset + offset}};
    }
  }

  /// False if the node is fused and no kernel takes it.
  bool lower_kernel(const FlatNode& node) {
    const OpDef& def = node.entry->def;
    std::vector<Placed>& inputs = inputs_;
    inputs.clear();
    for (const ValueId id : node.inputs) inputs.push_back(id == no_value ? Placed{} : place_of(id));
    separate_from_written(node, inputs);
    describe(node, inputs);

    const auto& descs = problem_.outputs;
    const bool empty = std::all_of(descs.begin(), descs.end(),
                                   [](const TensorDesc& desc) { return desc.numel() == 0; });
    // A write into an empty state still runs, so that it can report that there is no room.
    const bool runs = !empty || !def.writes.empty();
    const Ready kernel =
        runs ? select(*node.entry, problem_, forced_for(node), !node.parts.empty()) : nullptr;
    if (runs && kernel == nullptr) return false;
    for (std::size_t i = 0; runs && i < kernel->copies.size(); ++i) {
      inputs[kernel->copies[i]] = copied(node, kernel->copies[i], inputs[kernel->copies[i]]);
    }

    const std::size_t first_ref = plan_.refs.size();
    for (const Placed& input : inputs) plan_.refs.push_back(input.ref);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const ValueId id = node.outputs[i];
      if (i < def.writes.size()) {
        placed_[id] = inputs[def.writes[i]];
        const PlanBuffer& buffer = plan_.buffers[placed_[id].ref.buffer];
        if (buffer.space == Space::port) plan_.written[buffer.port] = true;
      } else {
        placed_[id] = intermediate(runs ? kernel->problem.outputs[i] : descs[i], id);
      }
      plan_.refs.push_back(placed_[id].ref);
    }
    runs ? emit({&node, std::nullopt, kernel, first_ref}) : plan_.refs.resize(first_ref);
    return true;
  }

  /// A kernel must not read, through another operand, what it is writing.
  void separate_from_written(const FlatNode& node, std::vector<Placed>& inputs) {
    for (const std::size_t written : node.entry->def.writes) {
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (i != written && inputs[i].ref.buffer == inputs[written].ref.buffer) {
          inputs[i] = copied(node, i, inputs[i]);
        }
      }
    }
  }

  void describe(const FlatNode& node, const std::vector<Placed>& inputs) {
    const OpDef& def = node.entry->def;
    problem_.inputs.clear();
    descs_.clear();
    for (const auto& [desc, ref] : inputs) {
      const bool given = ref.buffer != no_buffer;
      problem_.inputs.push_back(
          {desc, given, given && plan_.buffers[ref.buffer].space == Space::constant});
      descs_.push_back(given ? &desc : nullptr);
    }
    problem_.outputs.clear();
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const ValueType& type = types_[node.outputs[i]];
      const Shape shape = to_shape(type.shape);
      problem_.outputs.push_back(
          i < def.writes.size()
              ? inputs[def.writes[i]].desc
              : dense(type.dtype, shape,
                      def.axis_order ? def.axis_order(problem_.op, descs_, shape) : Shape{}));
    }
  }

  /// The last match wins.
  const std::string& forced_for(const FlatNode& node) const {
    const std::vector<Force>& forces = context_.options.force;
    for (auto force = forces.rbegin(); force != forces.rend(); ++force) {
      if (matches(force->pattern, node)) return force->choice;
    }
    return not_forced_;
  }

  /// Equal nodes ask the caches once.
  Ready select(const OpEntry& entry, const Case& problem, const std::string& forced, bool fused) {
    const std::string key = case_key(problem);
    const auto [found, fresh] = selected_.try_emplace(key + forced);
    if (fresh) {
      found->second = select_kernel(plan_.program->context, entry, problem, key, forced, fused);
    }
    return found->second;
  }

  void emit(KernelNode node) {
    const std::size_t scratch = node.kernel->prepared.scratch_bytes;
    plan_.refs.push_back(scratch == 0 ? BufferRef{}
                                      : add_buffer({Space::workspace, no_value, scratch}));
    plan_.capturable = plan_.capturable && node.kernel->def->capturable;
    auto& counts = plan_.launches;
    auto count = std::find_if(counts.begin(), counts.end(), [&](const auto& entry) {
      return entry.first == node.kernel->launches;
    });
    if (count == counts.end()) count = counts.insert(count, {node.kernel->launches, 0});
    ++count->second;
    plan_.nodes.push_back(std::move(node));
  }

  void emit_copy(const FlatNode& node, std::size_t input, const Placed& from, const Placed& to) {
    if (to.desc.numel() == 0) return;
    Case problem = problem_;
    problem.op = ops::Relayout{};
    problem.inputs = {{from.desc, true, false}};
    problem.outputs = {to.desc};
    Ready kernel =
        select(graph_.registry->private_op(problem.op.name), problem, not_forced_, false);
    const std::size_t first_ref = plan_.refs.size();
    plan_.refs.insert(plan_.refs.end(), {from.ref, to.ref});
    emit({&node, input, std::move(kernel), first_ref});
  }

  Placed copied(const FlatNode& node, std::size_t input, const Placed& from) {
    const Placed to =
        intermediate(canonical({from.desc.dtype, from.desc.shape}), node.inputs[input]);
    plan_.buffers.back().is_copy = true;
    emit_copy(node, input, from, to);
    return to;
  }

  /// Has the value made in the caller's buffer if it can be, and copies it there otherwise.
  void deliver(const FlatNode& node) {
    const ValueId id = node.inputs[0];
    const Placed from = place_of(id);
    NamedDesc& output = plan_.signature.outputs[node.output];
    if (output.name.empty()) output = {canonical({from.desc.dtype, from.desc.shape}), node.path};
    if (output.shape != from.desc.shape) {
      fail(Code::shape, "the output is given as {}, but its shape is {}", output, from.desc.shape);
    }
    const std::size_t port = plan_.signature.ports() - plan_.signature.outputs.size() + node.output;
    plan_.written[port] = true;

    PlanBuffer& buffer = plan_.buffers[from.ref.buffer];
    if (buffer.space == Space::workspace && buffer.bytes == output.bytes() && is_dense(output) &&
        same_layout(from.desc, output) && output.alignment == max_alignment &&
        !graph_.values[graph_.values[id].base].overwritten) {
      buffer.space = Space::port;
      buffer.port = port;
    } else {
      emit_copy(node, 0, from, {output, add_buffer({Space::port, id, output.bytes(), port})});
    }
  }

  PlanData plan_;
  const FlatGraph& graph_;
  detail::ContextState& context_;
  std::vector<ValueType> types_;
  std::vector<Placed> placed_;
  std::unordered_map<std::string, Ready> selected_;
  const std::string not_forced_;

  // Reused from node to node.
  Case problem_;
  std::vector<Inference::Operand> operands_;
  std::vector<Placed> inputs_;
  std::vector<const TensorDesc*> descs_;
};

}  // namespace

PlanData lower(std::shared_ptr<const Program> program, Signature signature,
               std::size_t scratch_limit) {
  return Lowering(std::move(program), std::move(signature), scratch_limit).run();
}

}  // namespace runner
