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
  /// With `sizes`, a branch on sizes becomes a call of the graph that it takes at those.
  explicit Flattener(std::shared_ptr<const Registry> registry, const DimValues* sizes = nullptr);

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
    Scope* caller = nullptr;
    std::string call{};  ///< The name of the caller's node.
  };

  ValueId add_value(FlatValue value);
  ValueId resolve(const GraphData& graph, Scope& scope, const GraphData::Input& input);
  void add_node(const GraphData& graph, const GraphData::Node& node, Scope& scope);
  std::vector<ValueId> add_op(const GraphData::Node& node, FlatNode flat, const Scope& scope,
                              const GraphData& graph);
  std::vector<ValueId> add_call(const GraphData& callee, const std::string& name,
                                const FlatNode& flat, Scope& caller);
  std::vector<ValueId> add_control(const GraphData& graph, const GraphData::Node& node,
                                   FlatNode flat, Scope& scope);
  std::vector<ValueId> add_read(const GraphData& graph, const GraphData::Node& node, FlatNode flat,
                                Scope& scope);
  /// Declares a size in a scope, and under longer names in those around it. Unless it is `known`,
  /// it stands for the outermost of those names.
  Dim name_size(Scope& scope, std::string name, const std::optional<Dim>& known);
  void add_requirements(const GraphData& graph, const Scope& scope);
  void mark_written(const FlatNode& node);
  Scope enter(const GraphData& callee, const std::string& path,
              const std::vector<ValueId>& arguments);

  FlatGraph flat_;
  const DimValues* sizes_;
  Scope top_;
  std::size_t nodes_taken_ = 0;
  std::map<const GraphData::ValueData*, ValueId> nested_constants_;
  std::map<std::string, ValueId> numbers_;
};

/// Gives the bare names in a declaration their sizes, unless they have one.
void bind_names(const ValueType& declared, const Dims& sizes, DimValues& dims);

/// The words with `_` for each character that the name of a size cannot have.
std::string as_dim_name(std::string words);

/// The first node, at any level, for which the host must read a tensor. Null if there is none.
const FlatNode* first_read_of_data(const FlatGraph& graph);

}  // namespace runner
