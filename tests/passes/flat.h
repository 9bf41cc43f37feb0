#pragma once

#include "runner/context_state.h"
#include "runner/flatten.h"
#include "runner/passes/passes.h"

namespace runner::test {

/// What a runner would make of the graph. A plan shows only the fused ops that a kernel takes.
inline FlatGraph after_passes(const Context& context, const Graph& graph) {
  Flattener flattener(detail::ContextState::of(context).registry());
  return run_passes(std::move(flattener).finish(*snapshot(graph)), context);
}

}  // namespace runner::test
