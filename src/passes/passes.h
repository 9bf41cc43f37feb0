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

/// All of them, in order. The result has its constants on the context's device.
FlatGraph run_passes(FlatGraph graph, const Context& context, Evaluator evaluate,
                     const PassObserver& observer = {});

/// Applies the rules in `simplify/` and `recognise/` until none fits, and computes equal nodes
/// once.
FlatGraph apply_rewrites(FlatGraph graph, const Context& context);

/// Drops the nodes that lead to no output, write or collective.
FlatGraph remove_dead_nodes(FlatGraph graph);

/// Computes, once and on the context's device, what depends on constants alone.
FlatGraph fold_constants(FlatGraph graph, const Context& context, Evaluator evaluate);

/// batch_norm into the convolution before it, where the operands of both follow from constants.
FlatGraph fold_batch_norms(FlatGraph graph);

/// A convolution, then the sum with a residual, then an activation; or either of the two.
FlatGraph fuse_conv_epilogues(FlatGraph graph);

/// Linears with constant weights on one input become one, and views of its columns.
FlatGraph merge_sibling_linears(FlatGraph graph);

/// linear or matmul, then a bias, then an activation, then the sum with a residual; or some of
/// them.
FlatGraph fuse_linear_epilogues(FlatGraph graph);

/// activation(a) * b.
FlatGraph fuse_gated_activations(FlatGraph graph);

/// Such a gating of one half of a linear's columns by the other.
FlatGraph fuse_gated_linears(FlatGraph graph);

/// rope of the key and the query, and the write into the caches.
FlatGraph fuse_rope_cache_writes(FlatGraph graph);

/// That, after the linear whose columns are its heads.
FlatGraph fuse_qkv_products(FlatGraph graph);

/// dequantize of a linear's weight.
FlatGraph fuse_quantised_weights(FlatGraph graph);

/// A sum, and its norm.
FlatGraph fuse_residual_norms(FlatGraph graph);

/// rms_norm of a linear's input.
FlatGraph fuse_norm_prologues(FlatGraph graph);

/// Whether the op may join a chain.
bool is_elementwise(const Op& op);

/// What is left of elementwise ops, where one result is read only on the way to another.
FlatGraph fuse_elementwise_chains(FlatGraph graph, const Options& options);

/// Moves each writer after all readers of the version that it overwrites. Throws for a cycle.
FlatGraph order_writes(FlatGraph graph);

/// Opens a graph that has collectives with a node in which the ranks compare them and their shapes.
FlatGraph guard_collectives(FlatGraph graph);

/// Gives each node its kind, so that setup works on a repeated layer once.
FlatGraph classify_nodes(FlatGraph graph);

}  // namespace runner
