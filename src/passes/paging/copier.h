#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "src/graph/graph_data.h"

namespace runner::paging {

/// Copies what a value follows from into another graph, at other sizes.
class Copier {
 public:
  using Node = GraphData::Node;
  /// May give the node's one result instead of a copy of it. The operands are the copies.
  using Hook = std::function<Value(const Node& node, const std::vector<Operand>& operands)>;

  /// The copies' names end in `suffix`. Copiers into one graph share `constants`.
  Copier(const GraphData& old, Graph graph, std::map<ValueId, Value>& constants, DimValues sizes,
         Hook hook = {}, std::string suffix = "");

  /// Throws if it follows from an input that has no entry in `values`.
  Value copy(ValueId id);
  [[nodiscard]] const Node* producer(ValueId id) const { return producers_[id]; }

  DimValues dims;
  std::vector<Value> values;  ///< For each of the old graph's.

 private:
  Value known(ValueId id);
  void add(const Node& node);

  const GraphData& old_;
  Graph graph_;
  std::map<ValueId, Value>& constants_;
  Hook hook_;
  std::string suffix_;
  std::vector<const Node*> producers_;
};

/// `no_value` for a number, and for an operand that is left out.
ValueId operand_of(const GraphData::Node& node, std::size_t index);
Dims substituted(Dims dims, const DimValues& values);

}  // namespace runner::paging
