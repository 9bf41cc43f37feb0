#include <algorithm>

#include "runner/ops/elementwise.h"
#include "runner/ops/indexing.h"
#include "runner/ops/nn.h"
#include "runner/ops/views.h"
#include "src/passes/fuse/fuser.h"
#include "src/passes/passes.h"

namespace runner {
namespace {

ValueId bias_of(const FlatNode& linear) {
  return linear.inputs.size() > 2 ? linear.inputs[2] : no_value;
}

/// Whether the product's kernel could do more on its own. An activation that gates is no loss.
bool has_epilogue(const Fuser& fuser, std::size_t linear) {
  const auto next = fuser.only_reader(linear);
  if (!next) return false;
  if (!fuser.activation(*next)) return fuser.is(*next, ops::Add::name);
  const auto after = fuser.only_reader(*next);
  return !after || !fuser.is(*after, ops::Mul::name);
}

bool may_merge(const Fuser& fuser, std::size_t node) {
  if (!fuser.is(node, ops::Linear::name)) return false;
  const FlatNode& linear = fuser.node(node);
  const auto is_whole_constant = [&](ValueId id) {
    return fuser.graph().values[id].kind == GraphData::Kind::constant;
  };
  return is_whole_constant(linear.inputs[1]) && !fuser.is_constant(linear.inputs[0]) &&
         (bias_of(linear) == no_value || is_whole_constant(bias_of(linear))) &&
         !fuser.graph().values[linear.outputs[0]].overwritten && !has_epilogue(fuser, node);
}

void merge(Fuser& fuser, const std::vector<std::size_t>& siblings) {
  const std::size_t first = siblings.front();
  const std::string path = fuser.node(first).path;
  const bool biased = std::any_of(siblings.begin(), siblings.end(), [&](std::size_t node) {
    return bias_of(fuser.node(node)) != no_value;
  });
  std::vector<ValueId> weights;
  std::vector<ValueId> biases;
  for (const std::size_t node : siblings) {
    weights.push_back(fuser.node(node).inputs[1]);
    biases.push_back(bias_of(fuser.node(node)));
    if (!biased || biases.back() != no_value) continue;
    const ValueType weight = fuser.type(weights.back());
    biases.back() = fuser.insert(first, fuser.node(node).path + ":no_bias",
                                 ops::Full{{weight.shape[0]}, 0, weight.dtype}, {});
  }
  const ValueId weight = fuser.insert(first, path + ":weights", ops::Concat{}, weights);
  const ValueId bias =
      biased ? fuser.insert(first, path + ":biases", ops::Concat{}, biases) : no_value;
  const ValueId all =
      fuser.insert(first, path, ops::Linear{}, {fuser.node(first).inputs[0], weight, bias});
  Dim start = 0;
  for (std::size_t i = 0; i < siblings.size(); ++i) {
    if (i > 0) fuser.merge_into_inserted(first, fuser.node(siblings[i]).path);
    const Dim columns = fuser.type(weights[i]).shape[0];
    fuser.replace(siblings[i], ops::Narrow{-1, start, columns}, {all});
    start = start + columns;
  }
}

}  // namespace

FlatGraph merge_sibling_linears(FlatGraph graph) {
  // A user's kernel would keep the weights from being joined ahead of time.
  if (graph.registry->public_op(ops::Concat::name).user_stamp != 0) return graph;
  // Beyond this, results would live long before their readers, for little gain.
  constexpr std::size_t most_siblings = 8;
  const auto values = static_cast<ValueId>(graph.values.size());
  Fuser fuser(std::move(graph));
  for (ValueId input = 0; input < values; ++input) {
    std::vector<std::size_t> siblings;
    for (const std::size_t node : fuser.readers(input)) {
      if (siblings.size() < most_siblings && may_merge(fuser, node) &&
          fuser.node(node).inputs[0] == input) {
        siblings.push_back(node);
      }
    }
    if (siblings.size() > 1) merge(fuser, siblings);
  }
  return std::move(fuser).finish();
}

}  // namespace runner
