#include "src/passes/matcher/rule.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "src/base/fork.h"
#include "src/device/gpu.h"

namespace runner::rewrite {
namespace {

std::vector<Rules (*)()>& rule_sets() {
  static std::vector<Rules (*)()> sets;
  return sets;
}

using RulesByRoot = std::map<const OpEntry*, std::vector<const Rule*>>;

RulesByRoot rules_for(const FlatGraph& graph, Stage stage) {
  static constinit Lazy<Rules> lazy;
  const Rules& all = lazy.get([] {
    Rules rules;
    for (const auto make : rule_sets()) std::ranges::move(make(), std::back_inserter(rules));
    return rules;
  });
  std::set<std::string_view> present;
  for (const FlatNode& node : graph.nodes) present.insert(node.op.name);
  RulesByRoot by_root;
  for (const Rule& rule : all) {
    if (rule.stage != stage || (!rule.needs.empty() && !present.contains(rule.needs))) continue;
    for (const auto& [name, entry] : graph.registry->entries()) {
      const bool is_root = std::ranges::count(rule.roots, name) > 0 ||
                           (rule.roots_with != nullptr && rule.roots_with(entry));
      if (is_root && entry.is_builtin()) by_root[&entry].push_back(&rule);
    }
  }
  return by_root;
}

bool replace(const Rule& rule, Match& match) {
  if (!rule.shares && !match.is_exclusive()) return false;
  const ValueId old = match.result();
  const ValueId fresh = rule.replace(match);
  if (fresh == no_value || fresh == old || match.graph.is_literal(fresh) ||
      match.graph.type(fresh) != match.graph.type(old)) {
    return false;
  }
  match.graph.replace(old, fresh);
  return true;
}

bool fuse(const Rule& rule, Match& match) {
  match.claim(match.root);
  std::optional<Fused> fused = rule.fuse(match);
  return fused && match.graph.fuse(match.claimed(), std::move(*fused)) != nullptr;
}

bool apply(const Rule& rule, Editor& editor, const FlatNode& root) {
  Match match(editor, root);
  return rule.pattern.fits(match, match.result(), [&] {
    return match.try_claims([&] { return rule.fuse ? fuse(rule, match) : replace(rule, match); });
  });
}

}  // namespace

RuleSet::RuleSet(Rules (*make)()) { rule_sets().push_back(make); }

bool sweep(FlatGraph& graph, const Context& context, Stage stage) {
  const gpu::RelaxedCapture relaxed(context.device().is_cuda());
  const RulesByRoot rules = rules_for(graph, stage);
  const bool fuses = stage != Stage::simplify;
  Editor editor(graph, context, fuses ? Editor::Repeats::kept : Editor::Repeats::shared);
  const auto apply_any = [&](const FlatNode& root) {
    const auto found = rules.find(root.entry);
    return found != rules.end() && std::ranges::any_of(found->second, [&](const Rule* rule) {
             return apply(*rule, editor, root);
           });
  };
  bool changed = false;
  for (FlatNode& old : graph.nodes) {
    const ValueId result = old.outputs.empty() ? no_value : old.outputs[0];
    const FlatNode* node = editor.append(std::move(old));
    if (!fuses) {
      changed = (node != nullptr && apply_any(*node)) || changed;
    } else if (result != no_value) {
      // A fused op stays in its root's place, so that root may touch a tensor that is overwritten.
      // It is then the root for the next rule.
      for (const FlatNode& root = editor.maker(result); apply_any(root);) changed = true;
    }
  }
  editor.finish();
  return changed;
}

}  // namespace runner::rewrite
