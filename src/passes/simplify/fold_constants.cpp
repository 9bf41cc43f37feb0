#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "src/base/format.h"
#include "src/cache/key.h"
#include "src/context/constants.h"
#include "src/device/gpu.h"
#include "src/passes/passes.h"

namespace runner {
namespace {

using Kind = GraphData::Kind;

/// A longer computation is folded in stages, which keeps the pass linear in the graph.
constexpr std::size_t most_steps = 64;
/// A result may be twice the size of its sources and this much more. Larger ones, such as a mask
/// made of nothing, are better computed in each run than kept.
constexpr std::size_t spare_bytes = 1 << 20;
/// Work on tensors that are far larger than their sources, in elements. One value may take the
/// first of these, and one runner folds no more than the second, so that making it stays quick.
constexpr double most_broadcast_work = 0x1p32;
constexpr double folded_broadcast_work = 0x1p28;

using Budget = ConstantFolding::Budget;

double elements_of(const ValueType& type) {
  double count = 1;
  for (const Dim& size : type.shape) count *= static_cast<double>(size.value());
  return count;
}

double size_in_bytes(const ValueType& type) {
  return elements_of(type) * static_cast<double>(size_of(type.dtype));
}

/// The nodes behind one value, as a graph of their own.
class Recipe {
 public:
  Recipe(const FlatGraph& graph, const std::vector<const FlatNode*>& producers, ValueId result)
      : whole_(graph), producers_(producers) {
    part_.name = "constants";
    part_.registry = graph.registry;
    const ValueId own = take(result);
    KeyWriter(key_).number(own);
    part_.nodes.push_back({.path = graph.values[result].name, .inputs = {own}});
    part_.outputs.push_back({graph.values[result].name, graph.values[result].type});
  }

  /// Nothing if the result is too large, or cannot be computed. The runs then compute it, and their
  /// errors name its node.
  std::optional<Tensor> follow(const Context& context, Evaluator evaluate, Budget& budget) {
    const auto& [name, type] = part_.outputs[0];
    std::vector<Tensor> sources;
    double bytes = 0;
    for (const FlatValue& value : part_.values) {
      if (value.kind != Kind::constant || value.is_number) continue;
      sources.push_back(value.tensor);
      bytes += static_cast<double>(value.tensor.bytes());
    }
    if (size_in_bytes(type) > 2 * bytes + spare_bytes) return std::nullopt;
    const double work = broadcast_work(4 * bytes);
    if (work > most_broadcast_work) {
      fail(Code::limit,
           "'{}' follows from constants alone, but takes {:.3g} elements to compute, above the "
           "limit of 2^32",
           name, work);
    }
    if (work > budget.broadcast_work || size_in_bytes(type) > budget.bytes) return std::nullopt;
    try {
      return derived_constant(context, key_, sources, [&] {
        budget = {budget.bytes - size_in_bytes(type), budget.broadcast_work - work};
        return evaluate(context, std::move(part_));
      });
    } catch (const Error& error) {
      if (error.code() == Code::device || error.code() == Code::memory) throw;
      return std::nullopt;
    }
  }

 private:
  /// The work of the nodes that touch more than about `plain` elements, or that do far more
  /// operations than a GEMM on so many.
  [[nodiscard]] double broadcast_work(double plain) const {
    double total = 0;
    for (const FlatNode& node : part_.nodes) {
      if (node.entry == nullptr || node.entry->def.view) continue;
      double most = 0;
      for (const auto* ids : {&node.inputs, &node.outputs}) {
        for (const ValueId id : *ids) {
          if (id != no_value) most = std::max(most, elements_of(part_.values[id].type));
        }
      }
      const bool is_large = most > plain + spare_bytes;
      if (is_large) total += most;
      // A GEMM does far more than read its operands, but 16 operations cost about one element.
      const double count = most <= most_broadcast_work ? static_cast<double>(operations(node)) : 0;
      if (is_large || count > 4096 * plain) total += count / 16;
    }
    return total;
  }

  [[nodiscard]] std::size_t operations(const FlatNode& node) const {
    if (!node.entry->def.work) return 0;
    const auto desc_of = [&](ValueId id) {
      return TensorDesc(part_.values[id].type.dtype, to_shape(part_.values[id].type.shape));
    };
    std::vector<TensorDesc> descs(node.inputs.size());
    std::vector<const TensorDesc*> inputs(descs.size());
    for (std::size_t i = 0; i < descs.size(); ++i) {
      if (node.inputs[i] != no_value) inputs[i] = &(descs[i] = desc_of(node.inputs[i]));
    }
    return node.entry->def.work(node.op, inputs, desc_of(node.outputs[0]), {}).operations;
  }

  ValueId add(ValueId id) {
    const auto own = static_cast<ValueId>(part_.values.size());
    FlatValue& value = part_.values.emplace_back(whole_.values[id]);
    value.base = own;
    value.overwritten = false;
    return taken_[id] = own;
  }

  ValueId take(ValueId id) {
    if (id == no_value) return id;
    if (const auto found = taken_.find(id); found != taken_.end()) return found->second;
    const FlatValue& value = whole_.values[id];
    if (value.kind == Kind::constant) {
      KeyWriter(key_).word(value.is_number ? to_string(value.type) + value.name : "");
      return add(id);
    }
    FlatNode node = *producers_[id];
    // What FORCE asks of the nodes under a path is meant for those that run.
    node.path = "constants";
    for (ValueId& input : node.inputs) input = take(input);
    for (ValueId& output : node.outputs) output = add(output);
    KeyWriter(key_).word(to_string(node.op)).numbers(node.inputs);
    part_.nodes.push_back(std::move(node));
    return taken_.at(id);
  }

  const FlatGraph& whole_;
  const std::vector<const FlatNode*>& producers_;
  FlatGraph part_;
  std::map<ValueId, ValueId> taken_;
  std::string key_;
};

class Folder {
 public:
  Folder(FlatGraph& graph, const Context& context, Evaluator evaluate, Budget& budget)
      : graph_(graph),
        context_(context),
        evaluate_(evaluate),
        producers_(graph.values.size()),
        steps_(graph.values.size()),
        tried_(graph.values.size()),
        budget_(budget) {}

  void run() {
    for (const FlatNode& node : graph_.nodes) {
      // An output that is made of nothing is as quick to make as to copy.
      const FlatNode* delivered = node.entry == nullptr ? producers_[node.inputs[0]] : nullptr;
      if (delivered != nullptr && delivered->inputs.empty()) continue;
      if (steps_of(node) > most_steps || !is_foldable(node)) {
        for (const ValueId id : node.inputs) fold(id);
      }
      if (steps_of(node) > most_steps || !is_foldable(node)) continue;
      for (const ValueId id : node.outputs) {
        producers_[id] = &node;
        steps_[id] = node.entry->def.view ? 1 + views_behind(node.inputs[0]) : steps_of(node);
      }
    }
    // A node that makes other values too keeps its place, and makes this one for nobody.
    for (FlatNode& node : graph_.nodes) {
      for (ValueId& id : node.outputs) {
        if (graph_.values[id].kind != Kind::constant) continue;
        FlatValue unread{.name = graph_.values[id].name, .type = graph_.values[id].type};
        id = unread.base = static_cast<ValueId>(graph_.values.size());
        graph_.values.push_back(std::move(unread));
      }
    }
  }

 private:
  [[nodiscard]] std::size_t views_behind(ValueId id) const {
    return graph_.values[id].base == id ? 0 : steps_[id];
  }

  [[nodiscard]] std::size_t steps_of(const FlatNode& node) const {
    std::size_t steps = 1;
    for (const ValueId id : node.inputs) {
      if (id == no_value) continue;
      const ValueId base = graph_.values[id].base;
      steps += views_behind(id) + (graph_.values[base].kind == Kind::constant ? 0 : steps_[base]);
    }
    return steps;
  }

  [[nodiscard]] bool is_foldable(const FlatNode& node) const {
    if (node.entry == nullptr || node.dynamic_params || !node.entry->is_builtin() ||
        !node.entry->def.writes.empty() || node.entry->def.collective ||
        node.entry->traits.unpacks) {
      return false;
    }
    const auto is_known = [&](ValueId id) {
      return id == no_value || graph_.values[id].kind == Kind::constant ||
             producers_[id] != nullptr;
    };
    const auto is_written = [&](ValueId id) { return graph_.values[id].overwritten; };
    return std::all_of(node.inputs.begin(), node.inputs.end(), is_known) &&
           std::none_of(node.outputs.begin(), node.outputs.end(), is_written);
  }

  /// A view stays one, of a folded base.
  void fold(ValueId id) {
    if (id == no_value) return;
    const ValueId base = graph_.values[id].base;
    if (producers_[base] == nullptr || std::exchange(tried_[base], 1) != 0) return;
    if (std::optional<Tensor> tensor =
            Recipe(graph_, producers_, base).follow(context_, evaluate_, budget_)) {
      graph_.values[base].kind = Kind::constant;
      graph_.values[base].tensor = std::move(*tensor);
    } else {
      for (const ValueId input : producers_[base]->inputs) fold(input);
    }
  }

  FlatGraph& graph_;
  const Context& context_;
  Evaluator evaluate_;
  std::vector<const FlatNode*> producers_;  ///< Of the values that could be folded.
  /// How many nodes lie behind each of those; for a view, only as far as its base.
  std::vector<std::size_t> steps_;
  std::vector<char> tried_;
  Budget& budget_;
};

}  // namespace

ConstantFolding::ConstantFolding(const FlatGraph& graph, const Context& context, Evaluator evaluate)
    : context_(context), evaluate_(evaluate), budget_{0x1p28, folded_broadcast_work} {
  // A weight may be folded with a norm, joined with its siblings, or widened to f32.
  for (const FlatValue& value : graph.values)
    budget_.bytes += 4 * static_cast<double>(value.tensor.bytes());
}

FlatGraph ConstantFolding::operator()(FlatGraph graph) {
  const gpu::RelaxedCapture relaxed(context_.device().is_cuda());
  Folder(graph, context_, evaluate_, budget_).run();
  return remove_dead_nodes(std::move(graph));
}

}  // namespace runner
