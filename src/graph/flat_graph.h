#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "src/context/registry.h"
#include "src/graph/graph_data.h"

namespace runner {

struct FlatValue {
  std::string name;  ///< With the path of the call that it lies in.
  GraphData::Kind kind = GraphData::Kind::result;
  ValueType type{};
  Tensor tensor{};  ///< A constant's.
  bool is_number = false;
  /// The value that it is a view of, through any number of views; otherwise itself.
  ValueId base = no_value;
  bool overwritten = false;  ///< A node turns it into its next version.
};

struct Control;

struct FlatNode {
  std::string path;
  /// Null for the node that hands a value to the caller as output number `output`. As a node, it
  /// is ordered like any other reader.
  const OpEntry* entry = nullptr;
  Op op{};  ///< Complete. Its Dims mention only the outermost graph's names.
  bool dynamic_params = false;
  std::vector<ValueId> inputs{};
  std::vector<ValueId> outputs{};
  std::size_t output = 0;
  /// Shared by the nodes with the same op, parameters and operand types.
  std::size_t kind = 0;
  /// What a fused op stands for, in order. They run if no kernel takes the whole, and may be fused
  /// ops themselves.
  std::vector<FlatNode> parts{};
  /// The paths of other nodes whose work a pass has moved into this one.
  std::vector<std::string> merged{};
  /// The passes that rewrite and fuse never see a node that has this.
  std::shared_ptr<const Control> control{};

  /// The unfused nodes that it stands for, in order.
  [[nodiscard]] std::vector<const FlatNode*> leaves() const {
    if (parts.empty()) return {this};
    std::vector<const FlatNode*> all;
    for (const FlatNode& part : parts) {
      for (const FlatNode* leaf : part.leaves()) all.push_back(leaf);
    }
    return all;
  }
};

/// An equality that a call needs, and that only values for the names can settle.
struct DimCheck {
  Dim actual;
  Dim declared;
  std::string place;
};

/// A checked graph without calls. Once ordered, its nodes may run first to last.
struct FlatGraph {
  std::string name;
  std::shared_ptr<const Registry> registry;
  std::vector<FlatValue> values;
  std::vector<FlatNode> nodes;
  std::vector<ValueId> inputs;
  std::vector<ValueId> states;
  std::vector<Port> outputs;
  std::vector<DimCheck> checks;
  std::vector<Requirement> requirements;  ///< Of all levels, each with a message.
  std::vector<std::string> dim_names;     ///< Those that the ports bind.
  /// The conditions of the branches on sizes that were settled, and whether each held.
  std::vector<std::pair<Condition, bool>> decisions;
  std::size_t kinds = 0;

  /// A node's inputs for its shape rule, with types from `type_of(id)`.
  template <class TypeOf>
  [[nodiscard]] std::vector<Inference::Operand> operands(const FlatNode& node,
                                                         const TypeOf& type_of) const {
    std::vector<Inference::Operand> result(node.inputs.size());
    for (std::size_t i = 0; i < result.size(); ++i) {
      const ValueId id = node.inputs[i];
      if (id != no_value) result[i] = {type_of(id), values[id].name, values[id].is_number};
    }
    return result;
  }

  [[nodiscard]] std::vector<Inference::Operand> operands(const FlatNode& node) const {
    return operands(node, [&](ValueId id) { return &values[id].type; });
  }
};

/// What a `read_sizes`, an `if` or a `loop` has beside its op.
struct Control {
  std::vector<FlatGraph> bodies{};       ///< Each has its own names for sizes.
  std::optional<Condition> condition{};  ///< That of an `if` on sizes.
  std::vector<std::string> names{};      ///< The sizes that get their values from it.
};

}  // namespace runner
