#include <map>
#include <set>
#include <utility>

#include "src/device/gpu.h"
#include "src/passes/matcher/rule.h"
#include "src/passes/passes.h"

namespace runner {
namespace rewrite {
namespace {

/// A rule may enable another at a node that the sweep has passed. Real graphs settle in four.
constexpr int most_sweeps = 8;

std::vector<Rules (*)()>& rule_sets() {
  static std::vector<Rules (*)()> sets;
  return sets;
}

using RulesByRoot = std::map<std::string, std::vector<const Rule*>, std::less<>>;

RulesByRoot rules_for(const FlatGraph& graph) {
  static const Rules all = [] {
    Rules rules;
    for (const auto make : rule_sets()) std::ranges::move(make(), std::back_inserter(rules));
    return rules;
  }();
  std::set<std::string_view> present;
  for (const FlatNode& node : graph.nodes) present.insert(node.op.name);
  RulesByRoot by_root;
  for (const Rule& rule : all) {
    if (!rule.needs.empty() && !present.contains(rule.needs)) continue;
    for (const std::string_view root : rule.roots) by_root[std::string(root)].push_back(&rule);
  }
  return by_root;
}

bool apply(const Rule& rule, Editor& editor, const FlatNode& root) {
  Match match(editor, root);
  const ValueId old = match.result();
  const auto pays = [&] { return rule.shares || match.is_exclusive(); };
  return rule.pattern.fits(match, old, [&] {
    return pays() && match.try_claims([&] {
      const ValueId fresh = rule.replace(match);
      if (fresh == no_value || fresh == old || editor.is_literal(fresh) ||
          editor.type(fresh) != editor.type(old)) {
        return false;
      }
      editor.replace(old, fresh);
      return true;
    });
  });
}

/// Returns whether anything changed.
bool sweep(FlatGraph& graph, const Context& context) {
  const RulesByRoot rules = rules_for(graph);
  Editor editor(graph, context);
  bool changed = false;
  for (FlatNode& old : graph.nodes) {
    const FlatNode* node = editor.append(std::move(old));
    const auto found = node != nullptr ? rules.find(node->op.name) : rules.end();
    if (found == rules.end()) continue;
    changed |= std::ranges::any_of(found->second,
                                   [&](const Rule* rule) { return apply(*rule, editor, *node); });
  }
  editor.finish();
  return changed;
}

}  // namespace

RuleSet::RuleSet(Rules (*make)()) { rule_sets().push_back(make); }

}  // namespace rewrite

FlatGraph apply_rewrites(FlatGraph graph, const Context& context) {
  const gpu::RelaxedCapture relaxed(context.device().is_cuda());
  for (int count = 0; count < rewrite::most_sweeps; ++count) {
    const std::size_t nodes = graph.nodes.size();
    const bool changed = rewrite::sweep(graph, context);
    graph = remove_dead_nodes(std::move(graph));
    if (!changed && graph.nodes.size() == nodes) break;
  }
  return graph;
}

}  // namespace runner
