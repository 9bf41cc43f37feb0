#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <string>

#include "runner/flat_graph.h"

namespace runner {

/// Whether a glob fits the node's op or its path, or a path that it is nested under, by
/// a slash or, as in PyTorch's names of modules, a dot. A fused node matches through any of its
/// parts.
inline bool matches(const std::string& pattern, const FlatNode& node) {
  if (!node.parts.empty()) {
    return std::any_of(node.parts.begin(), node.parts.end(),
                       [&](const FlatNode& part) { return matches(pattern, part); });
  }
  // The plain comparison serves names that hold a glob's own letters.
  const std::string dotted = pattern + ".*";
  const auto fits = [&](const std::string& path) {
    return pattern == path || fnmatch(pattern.c_str(), path.c_str(), FNM_LEADING_DIR) == 0 ||
           fnmatch(dotted.c_str(), path.c_str(), 0) == 0;
  };
  return node.entry != nullptr &&
         (fits(node.path) || fnmatch(pattern.c_str(), node.op.name.c_str(), 0) == 0 ||
          std::any_of(node.merged.begin(), node.merged.end(), fits));
}

}  // namespace runner
