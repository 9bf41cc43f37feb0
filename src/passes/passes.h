#pragma once

#include <functional>
#include <string_view>

#include "runner/context.h"
#include "src/graph/flat_graph.h"

// Each pass takes a flat graph whose nodes come after those that they read, and gives another.
namespace runner {

/// Runs a graph that has no inputs, and returns its one output.
using Evaluator = Tensor (*)(const Context& context, FlatGraph graph);
using PassObserver = std::function<void(std::string_view pass, const FlatGraph& result)>;

/// Computes, once and on the context's device, what depends on constants alone. It may be applied
/// to a graph several times, and has one budget for all of those.
class ConstantFolding {
 public:
  /// What is left. Beyond it, values are computed in each run.
  struct Budget {
    double bytes = 0;
    double broadcast_work = 0;
  };

  ConstantFolding(const FlatGraph& graph, const Context& context, Evaluator evaluate);

  FlatGraph operator()(FlatGraph graph);

 private:
  const Context& context_;
  Evaluator evaluate_;
  Budget budget_;
};

/// All of them, in order. The result has its constants on the context's device.
FlatGraph run_passes(FlatGraph graph, const Context& context, Evaluator evaluate,
                     const PassObserver& observer = {});

/// Applies the rules in `simplify/` and `recognise/` and folds constants, in turn, until neither
/// changes anything. Equal nodes are computed once.
FlatGraph simplify(FlatGraph graph, const Context& context, ConstantFolding& fold);

/// Drops the nodes that lead to no output, write or collective.
FlatGraph remove_dead_nodes(FlatGraph graph);

/// Linears with constant weights on one input become one, and views of its columns.
FlatGraph merge_sibling_linears(FlatGraph graph, const Context& context);

/// Moves each view to just before its first reader, so that it stands in no fusion's way. Views
/// that nothing reads are dropped.
FlatGraph sink_views(FlatGraph graph);

/// Norms, reductions and copies of rows, with each other and the elementwise ops around them.
FlatGraph fuse_row_regions(FlatGraph graph, const Context& context);

/// What is left of elementwise ops, where one result is read only on the way to another.
FlatGraph fuse_elementwise_chains(FlatGraph graph, const Context& context);

/// Moves each writer after all readers of the version that it overwrites. Throws for a cycle.
FlatGraph order_writes(FlatGraph graph);

/// Opens a graph that has collectives with a node in which the ranks compare them and their shapes.
FlatGraph guard_collectives(FlatGraph graph);

/// Gives each node its kind, so that setup works on a repeated layer once.
FlatGraph classify_nodes(FlatGraph graph);

}  // namespace runner
