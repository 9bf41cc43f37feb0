#include "src/passes/passes.h"

#include "src/context/constants.h"
#include "src/ops/inference.h"
#include "src/passes/matcher/rule.h"

namespace runner {
namespace {

using rewrite::Stage;

FlatGraph fuse(FlatGraph graph, const Context& context, Stage stage) {
  rewrite::sweep(graph, context, stage);
  return graph;
}

/// Returns whether anything changed.
bool apply_rewrites(FlatGraph& graph, const Context& context) {
  // A rule may enable another at a node that the sweep has passed. Real graphs need a few sweeps.
  constexpr int most_sweeps = 12;
  for (int count = 0; count < most_sweeps; ++count) {
    const std::size_t nodes = graph.nodes.size();
    const bool changed = rewrite::sweep(graph, context, Stage::simplify);
    graph = remove_dead_nodes(std::move(graph));
    if (!changed && graph.nodes.size() == nodes) return count > 0;
  }
  return true;
}

FlatGraph upload_constants(FlatGraph graph, const Context& context) {
  for (FlatValue& value : graph.values) {
    if (value.tensor.numel() == 0) continue;
    at_place([&] { return text("the constant '{}'", value.name); },
             [&] { value.tensor = resident_constant(context, value.tensor); });
  }
  return graph;
}

}  // namespace

FlatGraph simplify(FlatGraph graph, const Context& context, ConstantFolding& fold) {
  // Some rules need the values of constants, and give new work on constants.
  constexpr int most_rounds = 4;
  for (int round = 0; round < most_rounds; ++round) {
    if (!apply_rewrites(graph, context) && round > 0) break;
    const std::size_t nodes = graph.nodes.size();
    graph = fold(std::move(graph));
    if (graph.nodes.size() == nodes) break;
  }
  return graph;
}

FlatGraph run_passes(FlatGraph graph, const Context& context, Evaluator evaluate,
                     const PassObserver& observer) {
  const auto run = [&](std::string_view name, auto&& pass, auto&&... arguments) {
    graph = pass(std::move(graph), arguments...);
    if (observer) observer(name, graph);
  };
  run("dead nodes", remove_dead_nodes);
  if (context.options().fuse) {
    ConstantFolding fold(graph, context, evaluate);
    run("rewrites", simplify, context, fold);
    run("siblings", merge_sibling_linears, context);
    run("dead nodes", remove_dead_nodes);
    run("constants", fold);

    run("epilogues", fuse, context, Stage::epilogues);
    run("views", sink_views);
    run("rope", fuse, context, Stage::rope);
    run("rows", fuse_row_regions, context);
    run("prologues", fuse, context, Stage::prologues);
    run("chains", fuse_elementwise_chains, context);
    if (context.options().overflow == Overflow::off)
      run("activations", fuse, context, Stage::activations);
    run("shortcuts", fuse, context, Stage::shortcuts);
  }
  run("order of writes", order_writes);
  if (context.options().communicator) run("collectives", guard_collectives);
  return upload_constants(classify_nodes(std::move(graph)), context);
}

}  // namespace runner
