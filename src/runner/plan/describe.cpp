#include "src/runner/plan/describe.h"

#include <algorithm>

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

std::vector<std::string> fused_paths(const KernelNode& node) {
  std::vector<std::string> paths;
  if (node.copied_input) return paths;
  for (const FlatNode* leaf : node.source->leaves()) {
    if (leaf->entry->def.view) continue;
    paths.push_back(leaf->path);
    paths.insert(paths.end(), leaf->merged.begin(), leaf->merged.end());
  }
  if (paths.size() == 1) paths.clear();
  return paths;
}

}  // namespace

Work work_of(const KernelNode& node) {
  const Case& problem = node.kernel->problem;
  Work work;
  std::vector<const TensorDesc*> inputs;
  for (const Case::Input& input : problem.inputs) {
    inputs.push_back(input.given ? &input : nullptr);
    if (input.given) work.bytes += std::min(input.bytes(), input.numel() * size_of(input.dtype));
  }
  for (const TensorDesc& output : problem.outputs) {
    work.bytes += output.numel() * size_of(output.dtype);
    work.operations += output.numel();
  }
  if (node.copied_input) return work;
  const FlatNode* first = node.source;
  while (!first->entry->def.work && !first->parts.empty()) first = first->parts.data();
  const auto& own = first->entry->def.work;
  return own ? own(problem.op, inputs, problem.outputs[0], work) : work;
}

KernelNodeInfo describe(const PlanData& plan, const KernelNode& node) {
  const ReadyKernel& kernel = *node.kernel;
  const Work work = work_of(node);
  KernelNodeInfo info{node.path(),
                      fused_paths(node),
                      kernel.problem.op,
                      kernel.def->name,
                      kernel.choice.name,
                      kernel.prepared.scratch_bytes,
                      {},
                      {},
                      work.bytes,
                      work.operations,
                      kernel.fallback_reasons};
  std::size_t ref = node.first_ref;
  for (const Case::Input& input : kernel.problem.inputs) {
    if (input.given) info.inputs.push_back({input, name_of(plan, plan.refs[ref].buffer)});
    ++ref;
  }
  for (const TensorDesc& output : kernel.problem.outputs) {
    info.outputs.push_back({output, name_of(plan, plan.refs[ref++].buffer)});
  }
  return info;
}

std::string name_of(const PlanData& plan, const Slot& slot) {
  const bool is_scratch = plan.buffers[slot.first].value == no_value;
  return is_scratch ? plan.nodes[slot.writer].path() + ":scratch" : name_of(plan, slot.first);
}

std::string blame(const KernelNode& node) {
  const std::vector<std::string> parts = fused_paths(node);
  return text("{} ({}{})", node.path(), node.kernel->label(),
              parts.empty() ? "" : text("; fused from {}, which FUSE=off runs apart", join(parts)));
}

}  // namespace runner
