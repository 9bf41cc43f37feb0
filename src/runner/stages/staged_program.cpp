#include "src/runner/stages/staged_program.h"

#include "src/context/constants.h"
#include "src/passes/passes.h"
#include "src/runner/evaluate.h"

namespace runner {

StagedProgram::StagedProgram(const Context& context, FlatGraph graph,
                             std::optional<std::uint64_t> runner)
    : whole(std::make_shared<const Program>(context, graph, runner)), ports(*whole) {
  Stages split = split_into_stages(std::move(graph));
  for (auto& [slot, tensor] : split.constants) {
    constants.emplace_back(slot, tensor.numel() > 0 ? resident_constant(context, tensor)
                                                    : context.empty(tensor.desc()));
  }
  for (StageGraph& source : split.stages) {
    Stage& stage = stages.emplace_back();
    FlatGraph& own = source.graph;
    if (!own.nodes.empty() || !own.requirements.empty() || !own.checks.empty()) {
      stage.program = std::make_shared<const Program>(
          context, run_passes(std::move(own), context, evaluate), whole->runner);
    }
    stage.inputs = std::move(source.inputs);
    stage.states = std::move(source.states);
    stage.outputs = std::move(source.outputs);
    stage.expired = std::move(source.expired);
    for (FlatNode& node : source.controls) {
      Step& step = stage.steps.emplace_back(Step{std::move(node), {}});
      for (const FlatGraph& body : step.node.control->bodies)
        step.bodies.push_back(std::make_unique<const StagedProgram>(context, body, whole->runner));
    }
  }
}

void StagedProgram::list_programs(std::vector<const Program*>& all) const {
  for (const Stage& stage : stages) {
    if (stage.program != nullptr) all.push_back(stage.program.get());
    for (const Step& step : stage.steps) {
      for (const auto& body : step.bodies) body->list_programs(all);
    }
  }
}

}  // namespace runner
