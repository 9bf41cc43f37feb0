#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "src/passes/matcher/pattern.h"

namespace runner::rewrite {

struct Rule {
  /// The ops of the nodes at which it is tried.
  std::vector<std::string_view> roots;
  /// It is not tried at all in a graph that lacks this op.
  std::string_view needs{};
  Pattern pattern;
  /// Builds the value that takes the root's place, or gives `no_value` to decline. One of another
  /// type or shape than the root's is declined too. It must be simpler, so that rewriting ends.
  std::function<ValueId(Match&)> replace;
  /// Whether it pays even if other nodes read the matched nodes' results, which then remain.
  bool shares = false;
};

using Rules = std::vector<Rule>;

/// Each file of rules defines one of these, which enters them into the pass.
struct RuleSet {
  explicit RuleSet(Rules (*make)());
};

}  // namespace runner::rewrite
