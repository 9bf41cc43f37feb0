#include "src/runner/plan/planner.h"

#include <algorithm>
#include <bit>

#include "src/device/gpu.h"
#include "src/kernels/builtin.h"
#include "src/ops/fused/private_ops.h"
#include "src/runner/plan/branches.h"
#include "src/runner/plan/lowering.h"
#include "src/runner/plan/placement.h"
#include "src/runner/plan/ranges.h"
#include "src/runner/plan/scan_windows.h"
#include "src/runner/probes/phase_timer.h"

namespace runner {
namespace {

std::size_t largest_scratch(const PlanData& plan) {
  std::size_t largest = 0;
  for (const KernelNode& node : plan.nodes) {
    largest = std::max(largest, node.kernel->prepared.scratch_bytes);
  }
  return largest;
}

/// Once for each runner, since generated kernels serve every shape.
void compile_regions(const Program& program, const Signature& signature,
                     detail::ContextState& context) {
  // FORCE may be meant to keep the compiler from loading.
  if (context.gpu == nullptr || !context.options.force.empty() ||
      program.has_compiled.exchange(true))
    return;
  const FlatGraph& graph = program.graph;
  const auto desc_of = [&](ValueId id) {
    return TensorDesc(graph.values[id].type.dtype,
                      to_shape(graph.values[id].type.shape, signature.dims));
  };
  std::vector<Case> regions;
  std::vector<bool> seen(graph.kinds);
  for (const FlatNode& node : graph.nodes) {
    if ((node.op.name != ops::Chain::name && node.op.name != ops::RowRegion::name) ||
        seen[node.kind])
      continue;
    seen[node.kind] = true;
    Case& problem = regions.emplace_back(Case{.op = node.op,
                                              .inputs = {},
                                              .outputs = {desc_of(node.outputs[0])},
                                              .gpu = context.gpu,
                                              .services = &context.services});
    for (const ValueId id : node.inputs) {
      const bool is_constant =
          graph.values[graph.values[id].base].kind == GraphData::Kind::constant;
      problem.inputs.push_back({desc_of(id), true, is_constant});
    }
  }
  const PhaseTimer timer(context, Phase::choice, "generated kernels");
  compile_ahead(regions);
}

void log_plan(const PlanData& plan) {
  const Log& log = plan.context().log;
  if (!log.shows(LogLevel::debug)) return;
  log(LogLevel::debug, "{} ({}): {} kernels, {} bytes of workspace", plan.program->graph.name,
      to_string(plan.signature.dims), plan.nodes.size(), plan.workspace_bytes);
  for (const KernelNode& node : plan.nodes) {
    log(LogLevel::trace, "{}: {} by {}", node.path(), node.kernel->problem.op,
        node.kernel->label());
  }
}

}  // namespace

std::shared_ptr<const PlanData> make_plan(const std::shared_ptr<const Program>& program,
                                          const Signature& signature, const Budget& budget) {
  const Device device = program->context.device();
  const gpu::DeviceGuard guard(device);
  const gpu::RelaxedCapture relaxed(device.is_cuda());
  detail::ContextState& context = detail::ContextState::of(program->context);
  const PhaseTimer timer(context, Phase::setup, program->name);
  const Shapes shapes = [&] {
    const PhaseTimer inferring(context, Phase::inference, program->name);
    return Shapes(program->graph, signature);
  }();
  compile_regions(*program, signature, context);
  SearchLimits limits{.may_measure = budget.may_measure};
  PlanData plan =
      place(find_branches(find_scan_windows(lower({program, signature}, shapes, limits))),
            budget.workspace);
  // To fit a budget, a plan gives up its lanes and scan windows first, and then scratch.
  while (budget.workspace && plan.workspace_bytes > *budget.workspace) {
    if (!plan.lanes.empty() || !plan.scanned_after.empty()) {
      plan = place(lower({program, signature}, shapes, limits), budget.workspace);
      continue;
    }
    const std::size_t scratch = std::min(largest_scratch(plan), limits.scratch_bytes);
    if (scratch == 0) {
      fail(Code::limit, "'{}' needs a workspace of {} bytes, above the limit of {}",
           program->graph.name, plan.workspace_bytes, *budget.workspace);
    }
    // Powers of two, so that the choices under a limit are cached across shapes.
    limits.scratch_bytes = std::bit_floor(scratch - 1);
    plan = place(lower({program, signature}, shapes, limits), budget.workspace);
  }
  log_plan(plan);
  return std::make_shared<const PlanData>(std::move(plan));
}

}  // namespace runner
