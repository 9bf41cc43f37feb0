#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "runner/graph.h"
#include "src/base/json.h"

namespace runner {

using ValuesByName = std::unordered_map<std::string, Value>;

/// A node of a graph file, before its op and operands are read.
struct FileNode {
  JsonField json;
  std::string name{};  ///< Empty if the file gives none.
  std::string what{};  ///< For messages: "node 'act'".
  std::vector<std::string> outputs{};
};

/// The nodes, each after those whose outputs it reads and otherwise in the file's order.
/// Refuses a cycle, and an output whose name is another's or is `declared`.
std::vector<FileNode> ordered_nodes(const std::vector<JsonField>& nodes,
                                    const ValuesByName& declared);

}  // namespace runner
