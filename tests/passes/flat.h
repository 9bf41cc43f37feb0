#pragma once

#include "runner/context_state.h"
#include "runner/flatten.h"
#include "runner/inference.h"
#include "runner/passes/passes.h"

namespace runner::test {

/// What a runner would make of the graph. The result of each pass is verified. A plan shows only
/// the fused ops that a kernel takes.
inline FlatGraph after_passes(const Context& context, const Graph& graph) {
  Flattener flattener(detail::ContextState::of(context).registry());
  const auto verify = [](std::string_view pass, const FlatGraph& result) {
    at_place([&] { return text("after the pass '{}'", pass); }, [&] { verify_graph(result); });
  };
  return run_passes(std::move(flattener).finish(*snapshot(graph)), context, verify);
}

}  // namespace runner::test
