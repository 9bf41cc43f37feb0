#include "runner/ops_runner.h"

#include <algorithm>
#include <exception>

#include "src/base/fork.h"
#include "src/base/out_of_memory.h"
#include "src/cache/key.h"
#include "src/graph/index_uses.h"
#include "src/runner/plan/planner.h"
#include "src/runner/plan/ranges.h"
#include "src/runner/plan/signature.h"
#include "src/runner/plan/synthetic.h"
#include "src/runner/plan_state.h"
#include "src/runner/programs.h"

namespace runner {
namespace {

using detail::ContextState;
using detail::PlanState;

bool has_plain_tensors(const Signature& signature) {
  for (const auto* descs : {&signature.inputs, &signature.states, &signature.outputs}) {
    for (const NamedDesc& desc : *descs) {
      if (!desc.is_contiguous() || desc.alignment != max_alignment) return false;
    }
  }
  return true;
}

/// A bare descriptor is left for the check of the bindings to refuse by name.
TensorList on_device(const Context& context, const TensorList& tensors) {
  TensorList copies;
  for (const auto& [name, tensor] : tensors)
    copies.push_back({name, tensor.data() != nullptr ? context.to_device(tensor) : tensor});
  return copies;
}

}  // namespace

struct detail::RunnerState {
  RunnerState(const Context& context, const Graph& graph)
      : programs(context, graph), ports(programs.whole()) {}

  /// Under the settings, and whatever `prepare` has promised for these dimensions.
  std::shared_ptr<const PlanData> build(const Signature& signature, bool may_measure = true) {
    Budget budget{programs.whole().context.options().workspace_limit, may_measure};
    if (has_plain_tensors(signature)) {
      const std::scoped_lock lock(mutex);
      for (const auto& [ranges, bytes] : promises) {
        if (!contains(ranges, signature.dims)) continue;
        budget = {std::min(bytes, budget.workspace.value_or(bytes)), false};
      }
    }
    return make_plan(programs.at(signature.dims), signature, budget);
  }

  [[nodiscard]] const PlanData& own(const Plan& plan) const {
    const PlanData& data = *PlanState::of(plan).data;
    if (data.program->runner != programs.whole().runner) {
      fail(Code::argument, "the plan was made by another runner, for the graph '{}'",
           data.program->graph.name);
    }
    return data;
  }

  TensorList run_stages(const Bindings& bindings, Stream stream, std::vector<Plan>* ran) {
    return programs.run_stages(ports.sort(bindings.inputs, bindings.states, {}), stream, ran);
  }

  [[nodiscard]] TensorMap random_tensors(const Signature& signature, const FlatGraph& graph,
                                         std::uint64_t seed) const {
    const auto uses = index_uses(graph, signature.dims);
    TensorMap tensors;
    const auto fill = [&](const std::vector<NamedDesc>& descs, const std::vector<ValueId>& ids) {
      for (std::size_t i = 0; i < descs.size(); ++i) {
        const std::uint64_t own_seed = (seed << 20U) + tensors.size();
        std::optional<IndexUse> use = uses[ids[i]];
        // Only a run can tell such a limit.
        if (use && !use->limit.is_static()) use->limit = 1;
        tensors.emplace(descs[i].name,
                        synthetic_tensor(programs.whole().context, descs[i], use, own_seed));
      }
    };
    fill(signature.inputs, graph.inputs);
    fill(signature.states, graph.states);
    return tensors;
  }

  Programs programs;
  const Interface ports;
  SharedCache<Plan> plans;
  /// Part of every key, and raised by `prepare`, so that no plan from before a promise is found.
  std::atomic<std::uint64_t> era = 0;
  Mutex mutex;
  std::vector<std::pair<DimRanges, std::size_t>> promises;
};

OpsRunner::OpsRunner(const Context& context, const Graph& graph) try
    : state_(std::make_shared<detail::RunnerState>(context, graph)) {
} catch (const std::bad_alloc&) {
  out_of_host_memory();
}

const Context& OpsRunner::context() const { return state_->programs.whole().context; }

bool OpsRunner::depends_on_data() const { return state_->programs.has_stages(); }

Plan OpsRunner::setup(const TensorList& inputs, const TensorList& states,
                      const TensorList& outputs) const try {
  state_->programs.require_one_plan();
  const GivenTensors given = state_->ports.sort(inputs, states, outputs);
  std::string key = plan_key(given);
  KeyWriter(key).number(state_->era);
  ContextState& shared = ContextState::of(context());
  return state_->plans.get(key, shared.options.cache_plans, shared.plan_tally, [&] {
    return PlanState::wrap(state_->build(state_->ports.signature(given)));
  });
} catch (const std::bad_alloc&) {
  out_of_host_memory();
}

Plan OpsRunner::setup_for(const DimValues& dims) const try {
  const Signature signature = state_->ports.signature(dims);
  TensorList inputs;
  TensorList states;
  for (const TensorDesc& desc : signature.inputs) inputs.push_back(desc);
  for (const TensorDesc& desc : signature.states) states.push_back(desc);
  return setup(inputs, states);
} catch (const std::bad_alloc&) {
  out_of_host_memory();
}

std::size_t OpsRunner::prepare(const DimRanges& ranges, const Progress& progress) const try {
  state_->programs.require_one_plan();
  for (const auto& [name, range] : ranges) {
    if (range.least < 0 || range.least > range.greatest) {
      fail(Code::argument, "the range {}..{} of '{}' is empty or negative", range.least,
           range.greatest, name);
    }
  }
  // A measured choice serves one shape alone, so only the coarser points are measured.
  std::vector<DimValues> points;
  if (context().options().tune == Tune::measure) points = sample_points(ranges, false);
  const std::size_t measured = points.size();
  for (DimValues& point : sample_points(ranges, true)) points.push_back(std::move(point));
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < points.size(); ++i) {
    if (progress) progress(i, points.size(), to_string(points[i]));
    try {
      const auto plan = state_->build(state_->ports.signature(points[i]), i < measured);
      bytes = std::max(bytes, plan->workspace_bytes);
    } catch (const Error& error) {
      // A graph need not take every shape in between, but the bound rests on the greatest.
      if (i == 0 || error.code() != Code::shape) {
        fail(error.code(), "preparing {}: {}", to_string(points[i]), error.what());
      }
    }
  }
  for (const auto& program : state_->programs.made())
    bytes += bytes_that_samples_may_miss(program->graph, ranges);
  bytes = std::min(bytes, context().options().workspace_limit.value_or(bytes));
  {
    const std::scoped_lock lock(state_->mutex);
    state_->promises.emplace_back(ranges, bytes);
  }
  ++state_->era;
  state_->plans.clear();
  if (progress) progress(points.size(), points.size(), "");
  return bytes;
} catch (const std::bad_alloc&) {
  out_of_host_memory();
}

Enqueued OpsRunner::execute(const Plan& plan, const Bindings& bindings, Stream stream) const try {
  static_cast<void>(state_->own(plan));
  PlanState& state = PlanState::of(plan);
  auto execution = state.executions.get(state.data, bindings, stream);
  execution->launch(stream);
  return detail::ExecutionState::wrap<Enqueued>(std::move(execution));
} catch (const std::bad_alloc&) {
  out_of_host_memory();
}

TensorList OpsRunner::run(const TensorList& inputs, const TensorList& states, Stream stream) const
    try {
  const gpu::DeviceGuard guard(context().device());
  if (context().device().is_cuda()) require_no_capture(stream, "run()");
  Bindings bindings{on_device(context(), inputs), states};
  if (depends_on_data()) return state_->run_stages(bindings, stream, nullptr);
  const Plan plan = setup(bindings.inputs, states);
  bindings.outputs = plan.allocate_outputs();
  bindings.workspace = context().allocate(plan.workspace_bytes());
  // Not through the cache of `execute`: these addresses are about to be freed.
  const auto& data = PlanState::of(plan).data;
  check_and_hash(*data, bindings);
  detail::ExecutionState execution(data, addresses_of(*data, bindings));
  try {
    execution.launch(stream);
  } catch (const Error&) {
    // A user's allocator would hand the buffers on while the kernels so far still run.
    if (context().device().is_cuda()) gpu::drain(stream);
    throw;
  }
  execution.check();
  return std::move(bindings.outputs);
} catch (const std::bad_alloc&) {
  out_of_host_memory();
}

std::vector<Plan> OpsRunner::plans_of_run(const TensorList& inputs, const TensorList& states) const
    try {
  const gpu::DeviceGuard guard(context().device());
  const Bindings bindings{on_device(context(), inputs), states};
  std::vector<Plan> plans;
  if (depends_on_data()) {
    state_->run_stages(bindings, nullptr, &plans);
  } else {
    static_cast<void>(run(bindings.inputs, states));
    plans.push_back(setup(bindings.inputs, states));
  }
  return plans;
} catch (const std::bad_alloc&) {
  out_of_host_memory();
}

TensorMap OpsRunner::random_tensors(const Plan& plan, std::uint64_t seed) const {
  const PlanData& data = state_->own(plan);
  return state_->random_tensors(data.signature, data.program->graph, seed);
}

TensorMap OpsRunner::random_tensors_for(const DimValues& dims, std::uint64_t seed) const {
  const Signature signature = state_->ports.signature(dims);
  const Program& program =
      depends_on_data() ? state_->programs.whole() : *state_->programs.at(dims);
  return state_->random_tensors(signature, program.graph, seed);
}

std::vector<std::string> OpsRunner::candidates(const Plan& plan, std::size_t kernel_node) const {
  const PlanData& data = state_->own(plan);
  if (kernel_node >= data.nodes.size()) {
    fail(Code::argument, "the plan has {} kernel nodes, and no node {}", data.nodes.size(),
         kernel_node);
  }
  const gpu::DeviceGuard guard(context().device());
  const Case& problem = data.nodes[kernel_node].kernel->problem;
  const OpEntry& entry = data.program->graph.registry->entries().at(problem.op.name);
  std::vector<std::string> labels;
  for (const auto& kernel :
       Candidates(data.context(), entry, problem).all(Candidates::most_listed)) {
    labels.push_back(kernel->label());
  }
  return labels;
}

}  // namespace runner
