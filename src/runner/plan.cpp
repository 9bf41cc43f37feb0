#include "runner/plan.h"

#include "runner/plan_state.h"

namespace runner {
namespace {

std::string name_of(const PlanData& plan, BufferId id) {
  const PlanBuffer& buffer = plan.buffers[id];
  const std::size_t first_output = plan.signature.inputs.size() + plan.signature.states.size();
  if (buffer.space == PlanBuffer::Space::port && buffer.port >= first_output) {
    return plan.signature.outputs[buffer.port - first_output].name;
  }
  return plan.program->graph.values[buffer.value].name + (buffer.is_copy ? ":copy" : "");
}

}  // namespace

const std::vector<NamedDesc>& Plan::inputs() const { return state_->data->signature.inputs; }

const std::vector<NamedDesc>& Plan::states() const { return state_->data->signature.states; }

const std::vector<NamedDesc>& Plan::outputs() const { return state_->data->signature.outputs; }

const DimValues& Plan::dims() const { return state_->data->signature.dims; }

std::size_t Plan::workspace_bytes() const { return state_->data->workspace_bytes; }

std::size_t Plan::lower_bound_bytes() const { return state_->data->lower_bound_bytes; }

std::vector<KernelNodeInfo> Plan::kernels() const {
  const PlanData& plan = *state_->data;
  std::vector<KernelNodeInfo> infos;
  for (const KernelNode& node : plan.nodes) {
    const ReadyKernel& kernel = *node.kernel;
    KernelNodeInfo info{node.path(),
                        {},
                        kernel.problem.op,
                        kernel.def->name,
                        kernel.choice.name,
                        kernel.prepared.scratch_bytes,
                        {},
                        {}};
    for (const FlatNode& part : node.source->parts) {
      if (!node.copied_input) info.fused.push_back(part.path);
    }
    std::size_t ref = node.first_ref;
    for (const Case::Input& input : kernel.problem.inputs) {
      if (input.given) info.inputs.push_back({input, name_of(plan, plan.refs[ref].buffer)});
      ++ref;
    }
    for (const TensorDesc& output : kernel.problem.outputs) {
      info.outputs.push_back({output, name_of(plan, plan.refs[ref++].buffer)});
    }
    infos.push_back(std::move(info));
  }
  return infos;
}

std::vector<BufferInfo> Plan::buffers() const {
  const PlanData& plan = *state_->data;
  std::vector<BufferInfo> infos;
  for (const auto& [id, span] : plan.slots) {
    const PlanBuffer& buffer = plan.buffers[id];
    infos.push_back(
        {buffer.value == no_value ? plan.nodes[span.lower].path() + ":scratch" : name_of(plan, id),
         span.lower, span.upper, buffer.bytes, buffer.offset});
  }
  return infos;
}

TensorList Plan::allocate_outputs() const {
  TensorList tensors;
  for (const NamedDesc& output : outputs()) {
    tensors.push_back({output.name, state_->data->program->context.empty(output)});
  }
  return tensors;
}

Execution Plan::bind(const Bindings& bindings) const {
  check_and_hash(*state_->data, bindings);
  auto execution =
      std::make_shared<detail::ExecutionState>(state_->data, addresses_of(*state_->data, bindings));
  execution->kept = std::make_unique<const Bindings>(bindings);
  execution->capture();
  return detail::ExecutionState::wrap<Execution>(std::move(execution));
}

}  // namespace runner
