#include "src/runner/stages/split.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "src/base/format.h"
#include "src/ops/op_params.h"
#include "src/passes/passes.h"

namespace runner {
namespace {

using Kind = GraphData::Kind;

constexpr std::size_t no_node = SIZE_MAX;

/// Puts each node into the earliest stage that has its operands and its sizes. Views, and nodes
/// that read only constants, *float*: each stage that needs one has its own, which it can fold.
class Splitter {
 public:
  explicit Splitter(FlatGraph graph)
      : graph_(order_writes(remove_dead_nodes(std::move(graph)))),
        values_(graph_.values.size()),
        nodes_(graph_.nodes.size()) {}

  Stages split() && {
    for (const auto* ports : {&graph_.inputs, &graph_.states}) {
      for (const ValueId id : *ports) values_[id].slot = id;
    }
    std::size_t last = 0;
    for (std::size_t i = 0; i < nodes_.size(); ++i) last = std::max(last, place(i));
    result_.stages.resize(last + 1);
    locals_.resize(last + 1);
    spread_floating_nodes();
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      for (const std::size_t stage : nodes_[i].stages) append(graph_.nodes[i], stage);
    }
    for (const Requirement& own : graph_.requirements)
      graph_of(stage_of({own.condition.left, own.condition.right})).requirements.push_back(own);
    for (const DimCheck& own : graph_.checks)
      graph_of(stage_of({own.actual, own.declared})).checks.push_back(own);
    for (std::size_t stage = 0; stage <= last; ++stage) complete(stage);
    for (const auto& [slot, stage] : last_reads_) result_.stages[stage].expired.push_back(slot);
    return std::move(result_);
  }

 private:
  struct ValueFacts {
    std::size_t maker = no_node;
    std::size_t stage = 0;      ///< The first that can read it.
    std::size_t last_read = 0;  ///< The first stage that may overwrite it.
    std::optional<std::size_t> written_in{};
    bool is_fixed = false;  ///< It follows from constants and sizes.
    ValueId slot = no_value;
  };
  struct NodeFacts {
    bool floats = false;
    std::set<std::size_t> stages{};
  };

  FlatGraph& graph_of(std::size_t stage) { return result_.stages[stage].graph; }

  [[nodiscard]] std::size_t stage_of(const Dims& sizes) const {
    std::size_t stage = 0;
    for (const Dim& size : sizes) {
      for (const std::string& name : size.names()) {
        if (names_.contains(name)) stage = std::max(stage, names_.at(name));
      }
    }
    return stage;
  }

  /// Returns the first stage that can read the node's results.
  std::size_t place(std::size_t index) {
    const FlatNode& node = graph_.nodes[index];
    std::size_t stage = stage_of(dims_in(node.op));
    if (node.control && node.control->condition)
      stage = stage_of({node.control->condition->left, node.control->condition->right});
    const bool is_pure =
        node.entry != nullptr && node.entry->is_builtin() && !node.entry->has_effect();
    bool is_fixed = is_pure;
    for (const ValueId id : node.inputs) {
      if (id == no_value) continue;
      stage = std::max(stage, values_[id].stage);
      is_fixed = is_fixed && (values_[id].is_fixed || graph_.values[id].kind == Kind::constant);
    }
    const auto written =
        node.entry != nullptr ? node.entry->def.writes : std::vector<std::size_t>();
    for (const std::size_t i : written) stage = std::max(stage, values_[node.inputs[i]].last_read);
    for (const std::size_t i : written) values_[node.inputs[i]].written_in = stage;

    const std::size_t after = stage + (node.control ? 1 : 0);
    for (const ValueId id : node.inputs) {
      if (id == no_value) continue;
      std::size_t& last_read = values_[graph_.values[id].base].last_read;
      last_read = std::max(last_read, after);
    }
    for (const ValueId id : node.outputs) {
      values_[id] = {
          .maker = index, .stage = after, .is_fixed = is_fixed && !graph_.values[id].overwritten};
    }
    if (node.control) {
      for (const std::string& name : node.control->names) names_[name] = after;
    }
    NodeFacts& facts = nodes_[index];
    facts.floats = is_pure && (is_fixed || node.entry->def.view);
    if (!facts.floats) facts.stages = {stage};
    return after;
  }

  [[nodiscard]] bool floats(ValueId id) const {
    return id != no_value && values_[id].maker != no_node && nodes_[values_[id].maker].floats;
  }

  void spread_floating_nodes() {
    for (std::size_t i = nodes_.size(); i-- > 0;) {
      for (const ValueId id : graph_.nodes[i].inputs) {
        if (floats(id))
          nodes_[values_[id].maker].stages.insert(nodes_[i].stages.begin(), nodes_[i].stages.end());
      }
    }
  }

  ValueId declare(ValueId id, std::size_t stage, Kind kind) {
    FlatGraph& graph = graph_of(stage);
    const auto own = static_cast<ValueId>(graph.values.size());
    locals_[stage][id] = own;
    FlatValue value = graph_.values[id];
    value.kind = kind;
    value.base = locals_[stage].at(value.base);
    value.overwritten = values_[id].written_in == stage;
    graph.values.push_back(std::move(value));
    return own;
  }

  /// The value's id in a stage, which takes it as a port unless it makes it.
  ValueId local(ValueId id, std::size_t stage) {
    if (id == no_value) return id;
    if (const auto found = locals_[stage].find(id); found != locals_[stage].end())
      return found->second;
    if (graph_.values[id].kind == Kind::constant) return declare(id, stage, Kind::constant);
    const bool is_state = values_[id].written_in == stage;
    StageGraph& own = result_.stages[stage];
    (is_state ? own.states : own.inputs).push_back(slot_for(id, stage));
    return (is_state ? own.graph.states : own.graph.inputs)
        .emplace_back(declare(id, stage, is_state ? Kind::state : Kind::input));
  }

  void hand_over(ValueId id, std::size_t stage, const std::string& name, ValueId slot) {
    const ValueId own = local(id, stage);
    FlatGraph& graph = graph_of(stage);
    graph.nodes.push_back({.path = name, .inputs = {own}, .output = graph.outputs.size()});
    graph.outputs.push_back({name, graph_.values[id].type});
    result_.stages[stage].outputs.push_back(slot);
  }

  /// The slot in which a stage, or one of its control nodes, finds the value.
  ValueId slot_for(ValueId id, std::size_t stage) {
    ValueFacts& facts = values_[id];
    const FlatValue& value = graph_.values[id];
    if (value.kind == Kind::constant) {
      if (std::exchange(facts.slot, id) == no_value)
        result_.constants.emplace_back(id, value.tensor);
    } else if (floats(id)) {
      if (std::ranges::count(result_.stages[stage].outputs, id) == 0)
        hand_over(id, stage, value.name, id);
    } else if (facts.slot == no_value) {
      hand_over(id, facts.stage, value.name, facts.slot = id);
    }
    const ValueId slot = floats(id) ? id : facts.slot;
    last_reads_[slot] = std::max(last_reads_[slot], stage);
    return slot;
  }

  void append(FlatNode node, std::size_t stage) {
    if (node.entry == nullptr) {
      return hand_over(node.inputs[0], stage, node.path,
                       static_cast<ValueId>(values_.size() + node.output));
    }
    if (node.control) {
      for (ValueId& id : node.inputs) id = slot_for(id, stage);
      for (const ValueId id : node.outputs) values_[id].slot = id;
      return result_.stages[stage].controls.push_back(std::move(node));
    }
    const std::vector<ValueId> given = node.inputs;
    for (ValueId& id : node.inputs) id = local(id, stage);
    // The next version of a port stays in that port's tensor.
    const std::vector<std::size_t>& written = node.entry->def.writes;
    for (std::size_t i = 0; i < written.size(); ++i)
      values_[node.outputs[i]].slot = values_[given[written[i]]].slot;
    for (ValueId& id : node.outputs) id = declare(id, stage, Kind::result);
    graph_of(stage).nodes.push_back(std::move(node));
  }

  void complete(std::size_t stage) {
    FlatGraph& graph = graph_of(stage);
    graph.name = text("{}.stage{}", graph_.name, stage);
    graph.registry = graph_.registry;
    std::set<std::string> names;
    const auto note = [&](const Dims& sizes) {
      for (const Dim& size : sizes) {
        for (std::string& name : size.names()) names.insert(std::move(name));
      }
    };
    for (const FlatValue& value : graph.values) note(value.type.shape);
    for (const FlatNode& node : graph.nodes) note(dims_in(node.op));
    for (const Requirement& own : graph.requirements)
      note({own.condition.left, own.condition.right});
    for (const DimCheck& own : graph.checks) note({own.actual, own.declared});
    graph.dim_names.assign(names.begin(), names.end());
  }

  FlatGraph graph_;
  std::vector<ValueFacts> values_;
  std::vector<NodeFacts> nodes_;
  std::unordered_map<std::string, std::size_t> names_;  ///< The first stage that knows each.
  std::vector<std::unordered_map<ValueId, ValueId>> locals_;
  std::map<ValueId, std::size_t> last_reads_;  ///< Of each slot.
  Stages result_;
};

}  // namespace

Stages split_into_stages(FlatGraph graph) { return Splitter(std::move(graph)).split(); }

}  // namespace runner
