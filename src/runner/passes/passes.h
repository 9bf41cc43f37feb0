#pragma once

#include "runner/context.h"
#include "runner/flat_graph.h"

// Each pass takes a flat graph whose nodes come after those that they read, and gives another.
namespace runner {

/// All of them, in order. The result has its constants on the context's device.
FlatGraph run_passes(FlatGraph graph, const Context& context);

/// Drops the nodes that lead to no output and to no write.
FlatGraph remove_dead_nodes(FlatGraph graph);

/// Computes, once and on the context's device, what depends on constants alone.
FlatGraph fold_constants(FlatGraph graph, const Context& context);

/// batch_norm into the convolution before it, where the operands of both follow from constants.
FlatGraph fold_batch_norms(FlatGraph graph);

/// A convolution, then the sum with a residual, then an activation; or either of the two.
FlatGraph fuse_conv_epilogues(FlatGraph graph);

/// linear, then an activation, then the sum with a residual; or either of the two.
FlatGraph fuse_linear_epilogues(FlatGraph graph);

/// activation(a) * b.
FlatGraph fuse_gated_activations(FlatGraph graph);

/// What is left of elementwise ops, where one result is read only on the way to another.
FlatGraph fuse_elementwise_chains(FlatGraph graph, const Options& options);

/// Moves each writer after all readers of the version that it overwrites. Throws for a cycle.
FlatGraph order_writes(FlatGraph graph);

/// Gives each node its kind, so that setup works on a repeated layer once.
FlatGraph classify_nodes(FlatGraph graph);

}  // namespace runner
