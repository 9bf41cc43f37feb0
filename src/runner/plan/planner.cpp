#include "runner/plan/planner.h"

#include <algorithm>
#include <bit>

#include "device/gpu.h"
#include "runner/plan/lowering.h"
#include "runner/plan/placement.h"

namespace runner {
namespace {

std::size_t largest_scratch(const PlanData& plan) {
  std::size_t largest = 0;
  for (const KernelNode& node : plan.nodes) {
    largest = std::max(largest, node.kernel->prepared.scratch_bytes);
  }
  return largest;
}

void log_plan(const PlanData& plan) {
  const Log& log = plan.context().log;
  if (!log.shows(LogLevel::debug)) return;
  std::string dims;
  for (const auto& [name, value] : plan.signature.dims) dims += text(" {}={}", name, value);
  log(LogLevel::debug, "{}{}: {} kernels, {} bytes of workspace", plan.program->graph.name, dims,
      plan.nodes.size(), plan.workspace_bytes);
  for (const KernelNode& node : plan.nodes) {
    log(LogLevel::trace, "{}: {} by {}", node.path(), node.kernel->problem.op,
        node.kernel->label());
  }
}

}  // namespace

std::shared_ptr<const PlanData> make_plan(const std::shared_ptr<const Program>& program,
                                          const Signature& signature,
                                          std::optional<std::size_t> limit) {
  const Device device = program->context.device();
  const gpu::DeviceGuard guard(device);
  const gpu::RelaxedCapture relaxed(device.is_cuda());
  const Shapes shapes(program->graph, signature);
  PlanData plan = place(lower({program, signature}, shapes, SIZE_MAX), limit);
  while (limit && plan.workspace_bytes > *limit) {
    const std::size_t scratch = largest_scratch(plan);
    const std::string excess = text("'{}' needs a workspace of {} bytes, above the limit of {}",
                                    program->graph.name, plan.workspace_bytes, *limit);
    if (scratch == 0) throw Error(Code::limit, excess);
    try {
      // Powers of two, so that the choices under a limit are cached across shapes.
      plan = place(lower({program, signature}, shapes, std::bit_floor(scratch - 1)), limit);
    } catch (const Error& error) {
      if (error.code() != Code::unsupported) throw;
      fail(Code::limit, "{}; with less scratch, {}", excess, error.what());
    }
  }
  log_plan(plan);
  return std::make_shared<const PlanData>(std::move(plan));
}

}  // namespace runner
