#pragma once

#include <string>
#include <vector>

#include "src/graph/flatten.h"

namespace runner::paging {

/// Follows the axis of tokens through a graph, to tell where one token can reach another.
class TokenAxes {
 public:
  /// `name` is that of the number of tokens.
  TokenAxes(const GraphData& graph, const std::shared_ptr<const Registry>& registry,
            std::string name);

  [[nodiscard]] const Dims& shape(ValueId id) const { return types_.type_of(id).shape; }
  [[nodiscard]] DType dtype(ValueId id) const { return types_.type_of(id).dtype; }
  [[nodiscard]] bool varies(const Dim& size) const;
  /// The axes whose sizes vary with the number of tokens.
  [[nodiscard]] std::vector<std::int64_t> of(ValueId id) const;
  [[nodiscard]] bool is_elementwise(const GraphData::Node& node) const;
  /// Whether each token's result follows from that token's operands alone.
  [[nodiscard]] bool keeps_apart(const GraphData::Node& node) const;

 private:
  [[nodiscard]] bool spares_named_axes(const GraphData::Node& node) const;

  std::shared_ptr<const Registry> registry_;
  Flattener types_;
  std::string name_;
};

}  // namespace runner::paging
