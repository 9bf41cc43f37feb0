#include "src/runner/evaluate.h"

#include <utility>

#include "src/context/constants.h"
#include "src/passes/passes.h"
#include "src/runner/execute/execution_state.h"
#include "src/runner/plan/planner.h"

namespace runner {

Tensor evaluate(const Context& context, FlatGraph graph) {
  for (FlatValue& value : graph.values) {
    if (value.tensor.numel() > 0) value.tensor = resident_constant(context, value.tensor);
  }
  const TensorDesc desc(graph.outputs[0].type.dtype, to_shape(graph.outputs[0].type.shape));
  const auto program = std::make_shared<const Program>(context, classify_nodes(std::move(graph)));
  const auto plan =
      make_plan(program, {{}, {}, std::vector<NamedDesc>(1), {}}, {std::nullopt, false});
  Tensor result = context.empty(desc);
  const Tensor workspace = context.allocate(plan->workspace_bytes);
  const auto stream = context.create_stream();
  const gpu::DeviceGuard guard(context.device());
  detail::ExecutionState execution(plan, {result.data(), workspace.data()}, false);
  execution.last_stream = stream.get();
  execution.enqueue(stream.get(), nullptr);
  execution.check();
  return result;
}

}  // namespace runner
