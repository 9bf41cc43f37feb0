#pragma once

#include "src/context/context_state.h"
#include "src/graph/flatten.h"
#include "src/graph/verifier.h"
#include "src/ops/inference.h"
#include "src/passes/passes.h"
#include "src/runner/evaluate.h"

namespace runner::test {

/// What a runner would make of the graph. The result of each pass is verified. A plan shows only
/// the fused ops that a kernel takes.
inline FlatGraph after_passes(const Context& context, const Graph& graph) {
  Flattener flattener(detail::ContextState::of(context).registry());
  const auto verify = [](std::string_view pass, const FlatGraph& result) {
    at_place([&] { return text("after the pass '{}'", pass); }, [&] { verify_graph(result); });
  };
  return run_passes(std::move(flattener).finish(*snapshot(graph)), context, evaluate, verify);
}

}  // namespace runner::test
