#include "runner/plan.h"

#include "src/base/out_of_memory.h"
#include "src/runner/plan/describe.h"
#include "src/runner/plan_state.h"

namespace runner {

const std::vector<NamedDesc>& Plan::inputs() const { return state_->data->signature.inputs; }

const std::vector<NamedDesc>& Plan::states() const { return state_->data->signature.states; }

const std::vector<NamedDesc>& Plan::outputs() const { return state_->data->signature.outputs; }

const DimValues& Plan::dims() const { return state_->data->signature.dims; }

std::size_t Plan::workspace_bytes() const { return state_->data->workspace_bytes; }

std::size_t Plan::lower_bound_bytes() const { return state_->data->lower_bound_bytes; }

bool Plan::may_fault() const {
  return std::ranges::any_of(state_->data->nodes, [](const auto& node) {
    return node.kernel->def->describe_fault != nullptr;
  });
}

std::vector<KernelNodeInfo> Plan::kernels() const {
  const PlanData& plan = *state_->data;
  std::vector<KernelNodeInfo> infos;
  infos.reserve(plan.nodes.size());
  for (const KernelNode& node : plan.nodes) infos.push_back(describe(plan, node));
  return infos;
}

std::vector<BufferInfo> Plan::buffers() const {
  const PlanData& plan = *state_->data;
  std::vector<BufferInfo> infos;
  for (const Slot& slot : plan.slots) {
    const PlanBuffer& buffer = plan.buffers[slot.first];
    infos.push_back(
        {name_of(plan, slot), slot.span.lower, slot.span.upper, buffer.bytes, buffer.offset});
  }
  return infos;
}

TensorList Plan::allocate_outputs() const try {
  TensorList tensors;
  for (const NamedDesc& output : outputs()) {
    tensors.push_back({output.name, state_->data->program->context.empty(output)});
  }
  return tensors;
} catch (const std::bad_alloc&) {
  out_of_host_memory();
}

Execution Plan::bind(const Bindings& bindings) const try {
  check_and_hash(*state_->data, bindings);
  auto execution =
      std::make_shared<detail::ExecutionState>(state_->data, addresses_of(*state_->data, bindings));
  execution->kept = std::make_unique<const Bindings>(bindings);
  execution->capture();
  return detail::ExecutionState::wrap<Execution>(std::move(execution));
} catch (const std::bad_alloc&) {
  out_of_host_memory();
}

}  // namespace runner
