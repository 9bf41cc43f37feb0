// What is left of elementwise ops becomes regions, each of which is one generated kernel. A chain
// grows from its last node towards its inputs, and takes in each node that only it reads.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "runner/ops/elementwise.h"
#include "src/ops/fused/private_ops.h"
#include "src/ops/fused/region.h"
#include "src/passes/fuse/row_steps.h"
#include "src/passes/passes.h"

namespace runner {
namespace {

using rewrite::Editor;

/// All of a chain's inputs are live at once, so a long sum must not gather them all.
constexpr std::size_t most_tensors = 8;

struct Chain {
  std::vector<ValueId> results{};  ///< One for each of its nodes, the last first.
  std::set<ValueId> inputs{};
  bool is_discontinuous = false;
};

class ChainFinder {
 public:
  ChainFinder(const FlatGraph& graph, bool verified)
      : graph_(graph),
        verified_(verified),
        read_by_(graph.values.size(), unread),
        ends_slow_steps_(graph.values.size()) {
    for (const FlatNode& node : graph.nodes) {
      if (!rewrite::is_elementwise_step(graph, node)) continue;
      const Dims& shape = graph.values[node.outputs[0]].type.shape;
      ends_slow_steps_[node.outputs[0]] =
          is_slow(node) || std::ranges::any_of(node.inputs, [&](ValueId id) {
            return id != no_value && ends_slow_steps_[id] && graph.values[id].type.shape == shape;
          });
    }
  }

  /// Backwards, so that a node's readers are settled before it is.
  std::vector<Chain> find() && {
    for (std::size_t i = graph_.nodes.size(); i-- > 0;) {
      const FlatNode& node = graph_.nodes[i];
      const std::int64_t chain = rewrite::is_elementwise_step(graph_, node) ? place(node) : several;
      for (const ValueId id : node.inputs) {
        if (id != no_value)
          read_by_[id] = read_by_[id] == unread || read_by_[id] == chain ? chain : several;
      }
    }
    return std::move(chains_);
  }

 private:
  static constexpr std::int64_t unread = -1;
  /// Also a node that is in no chain.
  static constexpr std::int64_t several = -2;

  static bool is_slow(const FlatNode& node) {
    const Elementwise kind = node.entry->traits.elementwise;
    return kind == Elementwise::costly || kind == Elementwise::division;
  }

  /// Puts the node into its readers' chain or a new one, and returns that chain's number.
  std::int64_t place(const FlatNode& node) {
    std::int64_t number = read_by_[node.outputs[0]];
    if (number < 0 || !admits(chains_[number], node)) {
      number = std::ssize(chains_);
      chains_.emplace_back();
    }
    Chain& chain = chains_[number];
    const Elementwise kind = node.entry->traits.elementwise;
    chain.inputs = inputs_with(chain, node);
    chain.results.push_back(node.outputs[0]);
    chain.is_discontinuous = chain.is_discontinuous || kind == Elementwise::discontinuous ||
                             kind == Elementwise::division;
    return number;
  }

  static std::set<ValueId> inputs_with(const Chain& chain, const FlatNode& node) {
    std::set<ValueId> inputs = chain.inputs;
    inputs.insert(node.inputs.begin(), node.inputs.end());
    inputs.erase(node.outputs[0]);
    inputs.erase(no_value);
    return inputs;
  }

  [[nodiscard]] bool admits(const Chain& chain, const FlatNode& node) const {
    const bool must_stay = std::ranges::any_of(node.inputs, [&](ValueId id) {
      return id != no_value && graph_.values[graph_.values[id].base].overwritten;
    });
    if (must_stay || chain.results.size() == Region::most_steps) return false;
    const ValueType& own = graph_.values[node.outputs[0]].type;
    const ValueType& result = graph_.values[chain.results[0]].type;
    const Elementwise kind = node.entry->traits.elementwise;
    // A slow step would be computed again for each place that it is broadcast to. The cheap steps
    // between it and the broadcast then stay with it.
    if (ends_slow_steps_[node.outputs[0]] && own.shape != result.shape) return false;
    // A GPU scales and adds with one rounding.
    const bool inexact = kind == Elementwise::costly || std::abs(node.op.as<ops::Add>().alpha) != 1;
    if (verified_ && inexact && (chain.is_discontinuous || own.dtype != result.dtype)) return false;

    const std::set<ValueId> inputs = inputs_with(chain, node);
    const std::size_t tensors = std::ranges::count_if(
        inputs, [&](ValueId id) { return !graph_.values[id].type.shape.empty(); });
    return inputs.size() <= Region::most_loads && tensors <= most_tensors;
  }

  const FlatGraph& graph_;
  bool verified_;
  std::vector<std::int64_t> read_by_;  ///< The chain that holds all readers of each value.
  std::vector<bool> ends_slow_steps_;
  std::vector<Chain> chains_;
};

/// Numbers a chain's values depth first. Equal chains then make equal regions, and the result takes
/// its layout from the input that would give it to the unfused ops.
struct Numbering {
  const Editor& graph;
  const Chain& chain;
  Region region{chain.inputs.size()};
  std::vector<ValueId> loads{};
  std::vector<const FlatNode*> parts{};
  std::map<ValueId, std::int64_t> numbers{{no_value, Region::left_out}};

  std::int64_t visit(ValueId id) {
    if (const auto found = numbers.find(id); found != numbers.end()) return found->second;
    if (chain.inputs.contains(id)) {
      loads.push_back(id);
      return numbers[id] = std::ssize(loads) - 1;
    }
    const FlatNode& node = graph.maker(id);
    Region::Step step{node.op, {}, graph.dtype(id)};
    for (const ValueId operand : node.inputs) step.operands.push_back(visit(operand));
    region.steps.push_back(std::move(step));
    parts.push_back(&node);
    return numbers[id] = std::ssize(chain.inputs) + std::ssize(region.steps) - 1;
  }
};

void fuse(Editor& editor, const Chain& chain) {
  Numbering numbering{editor, chain};
  numbering.visit(chain.results[0]);
  Op op = ops::Chain{};
  op.region = std::make_shared<const Region>(std::move(numbering.region));
  editor.fuse(std::move(numbering.parts), {std::move(op), std::move(numbering.loads)});
}

}  // namespace

FlatGraph fuse_elementwise_chains(FlatGraph graph, const Context& context) {
  // A later step could hide an overflow. Apart, the ops give the same bits, and each is scanned.
  if (context.options().overflow != Overflow::off) return graph;
  // VERIFY could not tell a wrong kernel from a last bit that a later step has magnified.
  const std::vector<Chain> chains = ChainFinder(graph, context.options().verify).find();
  auto next = chains.rbegin();
  Editor editor(graph, context);
  for (FlatNode& node : graph.nodes) {
    const bool ends_chain =
        next != chains.rend() && !node.outputs.empty() && node.outputs[0] == next->results[0];
    editor.append(std::move(node));
    if (!ends_chain) continue;
    if (next->results.size() > 1) fuse(editor, *next);
    ++next;
  }
  editor.finish();
  return graph;
}

}  // namespace runner
