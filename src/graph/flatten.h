#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "src/graph/flat_graph.h"

namespace runner {

/// Expands calls and runs the shape rules on expressions. It can follow a graph that still grows,
/// which is how a Value knows its shape. After it has thrown, it is of no more use.
class Flattener {
 public:
  explicit Flattener(std::shared_ptr<const Registry> registry);

  /// Takes in what `graph` has gained since the last call.
  void advance(const GraphData& graph);
  [[nodiscard]] const ValueType& type_of(ValueId value) const;
  FlatGraph finish(const GraphData& graph) &&;

 private:
  /// One graph at one place in the tree of calls.
  struct Scope {
    std::string prefix;
    std::vector<ValueId> values{};  ///< The flat value for each of the graph's own.
    DimValues dims{};
  };

  ValueId add_value(FlatValue value);
  ValueId resolve(const GraphData& graph, Scope& scope, const GraphData::Input& input);
  void add_node(const GraphData& graph, const GraphData::Node& node, Scope& scope);
  std::vector<ValueId> add_op(const GraphData::Node& node, FlatNode flat, const Scope& scope,
                              const GraphData& graph);
  void add_requirements(const GraphData& graph, const Scope& scope);
  void mark_written(const FlatNode& node);
  Scope enter(const GraphData& callee, const std::string& path,
              const std::vector<ValueId>& arguments);

  FlatGraph flat_;
  Scope top_;
  std::size_t nodes_taken_ = 0;
  std::map<const GraphData::ValueData*, ValueId> nested_constants_;
  std::map<std::string, ValueId> numbers_;
};

}  // namespace runner
