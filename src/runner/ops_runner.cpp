#include "runner/ops_runner.h"

#include <algorithm>
#include <exception>

#include "src/base/fork.h"
#include "src/base/out_of_memory.h"
#include "src/cache/key.h"
#include "src/graph/flatten.h"
#include "src/graph/index_uses.h"
#include "src/graph/node_glob.h"
#include "src/ops/inference.h"
#include "src/passes/passes.h"
#include "src/runner/evaluate.h"
#include "src/runner/plan/planner.h"
#include "src/runner/plan/ranges.h"
#include "src/runner/plan/signature.h"
#include "src/runner/plan/synthetic.h"
#include "src/runner/plan_state.h"

namespace runner {
namespace {

using detail::ContextState;
using detail::PlanState;

std::shared_ptr<const Program> compile(const Context& context, const Graph& source) {
  ContextState& state = ContextState::of(context);
  FlatGraph graph =
      run_passes(Flattener(state.registry()).finish(*snapshot(source)), context, evaluate);
  const auto warn_unless_matched = [&](std::string_view setting, const std::string& pattern) {
    if (std::none_of(graph.nodes.begin(), graph.nodes.end(),
                     [&](const FlatNode& node) { return matches(pattern, node); })) {
      state.log.warn_once(text("{}: '{}' matches no node of '{}'", setting, pattern, graph.name));
    }
  };
  for (const Force& force : state.options.force) warn_unless_matched("FORCE", force.pattern);
  for (const std::string& pattern : state.options.dump_nodes)
    warn_unless_matched("DUMP_NODES", pattern);
  return std::make_shared<const Program>(context, std::move(graph));
}

bool has_plain_tensors(const Signature& signature) {
  for (const auto* descs : {&signature.inputs, &signature.states, &signature.outputs}) {
    for (const NamedDesc& desc : *descs) {
      if (!desc.is_contiguous() || desc.alignment != max_alignment) return false;
    }
  }
  return true;
}

}  // namespace

struct detail::RunnerState {
  RunnerState(const Context& context, const Graph& graph)
      : program(compile(context, graph)), ports(*program) {}

  /// Under the settings, and whatever `prepare` has promised for these dimensions.
  std::shared_ptr<const PlanData> build(const Signature& signature, bool may_measure = true) {
    Budget budget{program->context.options().workspace_limit, may_measure};
    if (has_plain_tensors(signature)) {
      const std::scoped_lock lock(mutex);
      for (const auto& [ranges, bytes] : promises) {
        if (!contains(ranges, signature.dims)) continue;
        budget = {std::min(bytes, budget.workspace.value_or(bytes)), false};
      }
    }
    return make_plan(program, signature, budget);
  }

  [[nodiscard]] const PlanData& own(const Plan& plan) const {
    const PlanData& data = *PlanState::of(plan).data;
    if (data.program != program) {
      fail(Code::argument, "the plan was made by another runner, for the graph '{}'",
           data.program->graph.name);
    }
    return data;
  }

  const std::shared_ptr<const Program> program;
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

const Context& OpsRunner::context() const { return state_->program->context; }

Plan OpsRunner::setup(const TensorList& inputs, const TensorList& states,
                      const TensorList& outputs) const try {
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
  bytes += bytes_that_samples_may_miss(state_->program->graph, ranges);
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
  Bindings bindings{.states = states};
  for (const auto& [name, tensor] : inputs) {
    // A bare descriptor is left for `execute` to refuse by name.
    bindings.inputs.push_back(
        {name, tensor.data() != nullptr ? context().to_device(tensor) : tensor});
  }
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

TensorMap OpsRunner::random_tensors(const Plan& plan, std::uint64_t seed) const {
  const Signature& signature = state_->own(plan).signature;
  const FlatGraph& graph = state_->program->graph;
  const auto uses = index_uses(graph, signature.dims);
  TensorMap tensors;
  const auto fill = [&](const std::vector<NamedDesc>& descs, const std::vector<ValueId>& ids) {
    for (std::size_t i = 0; i < descs.size(); ++i) {
      const std::uint64_t own_seed = (seed << 20U) + tensors.size();
      tensors.emplace(descs[i].name, synthetic_tensor(context(), descs[i], uses[ids[i]], own_seed));
    }
  };
  fill(signature.inputs, graph.inputs);
  fill(signature.states, graph.states);
  return tensors;
}

std::vector<std::string> OpsRunner::candidates(const Plan& plan, std::size_t kernel_node) const {
  const PlanData& data = state_->own(plan);
  if (kernel_node >= data.nodes.size()) {
    fail(Code::argument, "the plan has {} kernel nodes, and no node {}", data.nodes.size(),
         kernel_node);
  }
  const gpu::DeviceGuard guard(context().device());
  const Case& problem = data.nodes[kernel_node].kernel->problem;
  const OpEntry& entry = state_->program->graph.registry->entries().at(problem.op.name);
  std::vector<std::string> labels;
  for (const auto& kernel :
       Candidates(data.context(), entry, problem).all(Candidates::most_listed)) {
    labels.push_back(kernel->label());
  }
  return labels;
}

}  // namespace runner
