#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "src/cache/shared_cache.h"
#include "src/runner/plan/signature.h"
#include "src/runner/stages/split.h"

namespace runner {

/// A graph with control nodes, as ordinary programs between those nodes.
struct StagedProgram {
  struct Step {
    FlatNode node;  ///< Its inputs and outputs are slots.
    std::vector<std::unique_ptr<const StagedProgram>> bodies;
  };

  struct Stage {
    std::shared_ptr<const Program> program;  ///< Null if it has nothing to run or to check.
    std::vector<ValueId> inputs;
    std::vector<ValueId> states;
    std::vector<ValueId> outputs;
    std::vector<Step> steps;
    std::vector<ValueId> expired;
    mutable SharedCache<Plan> plans;
  };

  /// `runner` is the number of the outermost graph's program, if this is a body.
  StagedProgram(const Context& context, FlatGraph graph, std::optional<std::uint64_t> runner = {});

  /// Adds the programs of all levels.
  void list_programs(std::vector<const Program*>& all) const;

  /// The graph before it was split. It has met no pass, and is never planned.
  std::shared_ptr<const Program> whole;
  Interface ports;
  std::deque<Stage> stages;
  std::vector<std::pair<ValueId, Tensor>> constants;
};

}  // namespace runner
