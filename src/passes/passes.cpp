#include "src/passes/passes.h"

#include "src/context/constants.h"
#include "src/ops/inference.h"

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

}  // namespace

FlatGraph run_passes(FlatGraph graph, const Context& context, Evaluator evaluate,
                     const PassObserver& observer) {
  const auto run = [&](std::string_view name, const auto& pass, const auto&... arguments) {
    graph = pass(std::move(graph), arguments...);
    if (observer) observer(name, graph);
  };
  run("dead nodes", remove_dead_nodes);
  if (context.options().fuse) {
    // These give other public ops, whose work on constants is then folded.
    run("rewrites", apply_rewrites, context);
    run("batch norms", fold_batch_norms);
    run("siblings", merge_sibling_linears);
    run("dead nodes", remove_dead_nodes);
    run("constants", fold_constants, context, evaluate);
    run("dead nodes", remove_dead_nodes);

    run("convolution epilogues", fuse_conv_epilogues);
    run("GEMM epilogues", fuse_linear_epilogues);
    run("gating", fuse_gated_activations);
    run("gated GEMMs", fuse_gated_linears);
    run("rope and cache writes", fuse_rope_cache_writes);
    run("QKV GEMMs", fuse_qkv_products);
    run("quantised weights", fuse_quantised_weights);
    run("residual norms", fuse_residual_norms);
    run("norm prologues", fuse_norm_prologues);
    run("chains", fuse_elementwise_chains, context.options());
  }
  run("order of writes", order_writes);
  if (context.options().communicator) run("collectives", guard_collectives);
  return upload_constants(classify_nodes(std::move(graph)), context);
}

}  // namespace runner
