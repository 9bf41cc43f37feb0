#pragma once

#include <algorithm>
#include <string>

#include "src/base/glob.h"
#include "src/graph/flat_graph.h"

namespace runner {

/// Whether a glob fits the node's op or its path. A fused node matches through any of its parts.
inline bool matches(const std::string& pattern, const FlatNode& node) {
  if (!node.parts.empty()) {
    return std::any_of(node.parts.begin(), node.parts.end(),
                       [&](const FlatNode& part) { return matches(pattern, part); });
  }
  const auto fits = [&](const std::string& path) { return fits_path(pattern, path); };
  return node.entry != nullptr && (fits(node.path) || fits_name(pattern, node.op.name) ||
                                   std::any_of(node.merged.begin(), node.merged.end(), fits));
}

}  // namespace runner
