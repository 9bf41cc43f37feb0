#include "src/runner/programs.h"

#include <algorithm>

#include "src/context/context_state.h"
#include "src/device/gpu.h"
#include "src/graph/flatten.h"
#include "src/graph/node_glob.h"
#include "src/passes/passes.h"
#include "src/runner/evaluate.h"

namespace runner {
namespace {

using detail::ContextState;

void warn_of_idle_patterns(const Program& whole, const std::vector<const Program*>& programs) {
  ContextState& state = ContextState::of(whole.context);
  const auto warn_unless_matched = [&](std::string_view setting, const std::string& pattern) {
    for (const Program* program : programs) {
      if (std::ranges::any_of(program->graph.nodes,
                              [&](const FlatNode& node) { return matches(pattern, node); }))
        return;
    }
    state.log.warn_once(
        text("{}: '{}' matches no node of '{}'", setting, pattern, whole.graph.name));
  };
  for (const Force& force : state.options.force) warn_unless_matched("FORCE", force.pattern);
  for (const std::string& pattern : state.options.dump_nodes)
    warn_unless_matched("DUMP_NODES", pattern);
}

}  // namespace

Programs::Programs(const Context& context, const Graph& graph) {
  const auto source = snapshot(graph);
  FlatGraph flat = Flattener(ContextState::of(context).registry()).finish(*source);
  if (first_read_of_data(flat) != nullptr) {
    staged_ = std::make_unique<const StagedProgram>(context, std::move(flat));
    whole_ = staged_->whole;
    std::vector<const Program*> programs;
    staged_->list_programs(programs);
    warn_of_idle_patterns(*whole_, programs);
  } else if (std::ranges::any_of(flat.nodes, [](const auto& node) { return !!node.control; })) {
    whole_ = std::make_shared<const Program>(context, std::move(flat));
    branching_ = source;
  } else {
    whole_ =
        std::make_shared<const Program>(context, run_passes(std::move(flat), context, evaluate));
    made_ = {whole_};
    warn_of_idle_patterns(*whole_, {whole_.get()});
  }
}

void Programs::require_one_plan() const {
  if (staged_ == nullptr) return;
  const FlatNode& node = *first_read_of_data(whole_->graph);
  fail(Code::unsupported,
       "'{}' has no single plan, since its node '{}' ({}) depends on data; only `run` takes it",
       whole_->graph.name, node.path, node.op.name);
}

std::shared_ptr<const Program> Programs::at(const DimValues& dims) {
  require_one_plan();
  if (branching_ == nullptr) return whole_;
  const std::scoped_lock lock(mutex_);
  for (const auto& program : made_) {
    if (std::ranges::all_of(program->graph.decisions, [&](const auto& decision) {
          return decision.first.holds(dims) == decision.second;
        }))
      return program;
  }
  const Context& context = whole_->context;
  const gpu::DeviceGuard guard(context.device());
  const gpu::RelaxedCapture relaxed(context.device().is_cuda());
  FlatGraph flat = Flattener(whole_->graph.registry, &dims).finish(*branching_);
  return made_.emplace_back(std::make_shared<const Program>(
      context, run_passes(std::move(flat), context, evaluate), whole_->runner));
}

std::vector<std::shared_ptr<const Program>> Programs::made() {
  const std::scoped_lock lock(mutex_);
  return made_;
}

TensorList Programs::run_stages(const GivenTensors& given, Stream stream,
                                std::vector<Plan>* plans) {
  std::unique_ptr<TensorPool> pool;
  if (const std::scoped_lock lock(mutex_); !idle_pools_.empty()) {
    pool = std::move(idle_pools_.back());
    idle_pools_.pop_back();
  }
  if (pool == nullptr) pool = std::make_unique<TensorPool>(whole_->context);
  TensorList outputs = run_in_stages(*staged_, given, *pool, stream, plans);
  const std::scoped_lock lock(mutex_);
  idle_pools_.push_back(std::move(pool));
  return outputs;
}

}  // namespace runner
