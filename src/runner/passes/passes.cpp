#include "runner/passes/passes.h"

#include "runner/constants.h"
#include "runner/inference.h"

namespace runner {
namespace {

FlatGraph upload_constants(FlatGraph graph, const Context& context) {
  for (FlatValue& value : graph.values) {
    if (value.tensor.numel() == 0) continue;
    at_place([&] { return text("the constant '{}'", value.name); },
             [&] { value.tensor = resident_constant(context, value.tensor); });
  }
  return graph;
}

FlatGraph fuse(FlatGraph graph, const Context& context) {
  // Rewrites into other public ops, whose work on constants is then folded.
  graph = fold_batch_norms(std::move(graph));
  graph = merge_sibling_linears(std::move(graph));
  graph = remove_dead_nodes(fold_constants(remove_dead_nodes(std::move(graph)), context));

  graph = fuse_conv_epilogues(std::move(graph));
  graph = fuse_linear_epilogues(std::move(graph));
  graph = fuse_gated_linears(fuse_gated_activations(std::move(graph)));
  graph = fuse_qkv_products(fuse_rope_cache_writes(std::move(graph)));
  graph = fuse_quantised_weights(std::move(graph));
  graph = fuse_norm_prologues(fuse_residual_norms(std::move(graph)));
  return fuse_elementwise_chains(std::move(graph), context.options());
}

}  // namespace

FlatGraph run_passes(FlatGraph graph, const Context& context) {
  graph = remove_dead_nodes(std::move(graph));
  if (context.options().fuse) graph = fuse(std::move(graph), context);
  graph = order_writes(std::move(graph));
  if (context.options().communicator) graph = guard_collectives(std::move(graph));
  return upload_constants(classify_nodes(std::move(graph)), context);
}

}  // namespace runner
