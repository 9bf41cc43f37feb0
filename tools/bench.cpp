#include <iostream>

#include "measure/kernel_table.h"
#include "measure/tables.h"
#include "measure/timing.h"
#include "tools/contexts.h"
#include "tools/inputs.h"
#include "tools/json_reports.h"
#include "tools/report.h"

namespace runner::tools {
namespace {

constexpr int batches = 9;

/// Times whole calls of `run`, with their waits and their allocation of outputs.
int bench_stages(const Model& model, const Graph& graph, const OpsRunner& runner,
                 std::int64_t launches) {
  const Inputs tensors = gather_inputs(model, graph, runner);
  const std::size_t plans = runner.plans_of_run(tensors.inputs, tensors.states).size();
  const Context& context = runner.context();
  const std::vector<double> times =
      time_calls([&] { static_cast<void>(runner.run(tensors.inputs, tensors.states)); }, context,
                 nullptr, batches, launches);
  const DimValues dims = dimensions(model, graph);
  if (model.flags().json) {
    std::cout << staged_bench_json(graph, context.device(), dims, times, plans);
  } else {
    std::cout << heading(graph, context.device(), dims)
              << text(
                     "{:.4f} ms a run of {} plans: the median of {} batches of {}, from {:.4f} to "
                     "{:.4f}\n",
                     times[batches / 2], plans, batches, launches, times.front(), times.back());
  }
  return succeeded;
}

}  // namespace

int bench_command(const Flags& flags) {
  if (!flags.choices.empty()) return bench_choices(flags);
  Model model(flags, WeightUse::values);
  const Context context = make_context(flags);
  const auto stream = context.create_stream();
  const auto [graph, runner] = model.load(context);
  const bool gpu = context.device().is_cuda();
  const std::int64_t launches = flags.launches.value_or(gpu ? 20 : 1);
  if (runner.depends_on_data()) return bench_stages(model, graph, runner, launches);
  const DimValues dims = dimensions(model, graph);

  const Stopwatch watch;
  const Plan plan = runner.setup_for(dims);
  const double setup_ms = 1000 * watch.seconds();
  const Inputs tensors = gather_inputs(model, graph, runner);
  const Execution execution = plan.bind({tensors.inputs, tensors.states, plan.allocate_outputs(),
                                         context.allocate(plan.workspace_bytes())});
  context.synchronize();

  const auto times = time_launches(execution, context, stream.get(), batches, launches);
  const std::vector<KernelNodeInfo> nodes = plan.kernels();
  const std::vector<double> by_kernel = execution.time_kernels(stream.get(), gpu ? 10 : 3);
  execution.check();

  Roofline roofline(make_plain_context(context.device(), context.options().tf32));
  const SetupTimes setup = context.statistics().setup_seconds;
  if (!flags.json) {
    std::cout << heading(graph, context.device(), plan.dims())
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
