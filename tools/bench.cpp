#include <iostream>

#include "measure/kernel_table.h"
#include "measure/tables.h"
#include "measure/timing.h"
#include "tools/contexts.h"
#include "tools/inputs.h"
#include "tools/json_reports.h"
#include "tools/report.h"

namespace runner::tools {

int bench_command(const Flags& flags) {
  if (!flags.choices.empty()) return bench_choices(flags);
  constexpr int batches = 9;
  Model model(flags, WeightUse::values);
  const Context context = make_context(flags);
  const auto stream = context.create_stream();
  const Graph graph = model.graph(context);
  const OpsRunner runner(context, graph);
  const DimValues dims = dimensions(model, graph);

  const Stopwatch watch;
  const Plan plan = runner.setup_for(dims);
  const double setup_ms = 1000 * watch.seconds();
  const Inputs tensors = gather_inputs(model, runner, plan);
  const Execution execution = plan.bind({tensors.inputs, tensors.states, plan.allocate_outputs(),
                                         context.allocate(plan.workspace_bytes())});
  context.synchronize();

  const bool gpu = context.device().is_cuda();
  const std::int64_t launches = flags.launches.value_or(gpu ? 20 : 1);
  const auto times = time_launches(execution, context, stream.get(), batches, launches);
  const std::vector<KernelNodeInfo> nodes = plan.kernels();
  const std::vector<double> by_kernel = execution.time_kernels(stream.get(), gpu ? 10 : 3);
  execution.check();

  Roofline roofline(make_plain_context(context.device(), context.options().tf32));
  const SetupTimes setup = context.statistics().setup_seconds;
  if (!flags.json) {
    std::cout << heading(graph, context.device(), plan)
              << text("{:.4f} ms a launch: the median of {} batches of {}, from {:.4f} to {:.4f}\n",
                      times[batches / 2], batches, launches, times.front(), times.back())
              << text(
                     "first setup {:.1f} ms (inference {:.2f}, choice {:.2f} with tuning {:.2f}, "
                     "solver {:.2f}); workspace {}\n\n",
                     setup_ms, 1e3 * setup.inference, 1e3 * setup.choice, 1e3 * setup.tuning,
                     1e3 * setup.solver, format_bytes(plan.workspace_bytes()))
              << kernel_table(nodes, by_kernel, roofline) << fallback_notes(nodes);
    return succeeded;
  }
  std::vector<double> floors;
  floors.reserve(nodes.size());
  for (const KernelNodeInfo& node : nodes) floors.push_back(roofline.floor_milliseconds(node));
  std::cout << bench_json(graph, context.device(), plan, {times, setup_ms, by_kernel, floors});
  return succeeded;
}

}  // namespace runner::tools
