#pragma once

#include <span>
#include <string>
#include <vector>

#include "runner/context.h"
#include "src/graph/graph_data.h"

namespace runner {

/// A number as it is, and a value as `value_of` gives it.
template <class ValueOf>
Operand as_operand(const GraphData::Input& input, const ValueOf& value_of) {
  return std::visit(
      [&]<class T>(T held) -> Operand {
        if constexpr (std::is_same_v<T, ValueId>) {
          return value_of(held);
        } else {
          return held;
        }
      },
      input);
}

/// Writes one level of a graph again. Mixed precision and quantisation do that, since they give the
/// caller a graph with the same names and calls.
class Rebuilder {
 public:
  /// Declares the inputs, the states and the requirements. `dtypes` has the types of the inputs and
  /// then the states, or is empty if they keep theirs.
  Rebuilder(const Context& context, const GraphData& source, std::span<const DType> dtypes = {});

  /// A constant is declared on first use, so one that nothing reads is left behind.
  Value value(ValueId id);
  Operand operand(const GraphData::Input& input);
  [[nodiscard]] std::vector<std::string> output_names(const GraphData::Node& node) const;
  void bind(const GraphData::Node& node, const std::vector<Value>& results);

  const GraphData& old;
  Graph graph;
  std::vector<Value> values;  ///< For each of the old graph's.
};

}  // namespace runner
