#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "src/passes/matcher/pattern.h"

namespace runner::rewrite {

/// The rules run in these groups, each over the whole graph.
enum class Stage : std::uint8_t {
  simplify,     ///< Public ops replace public ops, until no rule fits.
  epilogues,    ///< What a GEMM or a convolution does to its results before it writes them.
  rope,         ///< The way from a GEMM into attention's caches.
  prologues,    ///< What a GEMM or a norm does to its operands as it reads them.
  activations,  ///< The chains that a GEMM or a convolution can apply to its results.
  shortcuts,    ///< A convolution whose residual is another convolution.
};

/// A pattern, and either `replace` or `fuse`.
struct Rule {
  Stage stage = Stage::simplify;
  /// It is tried at the nodes of these ops, and of those whose traits meet `roots_with`.
  std::vector<std::string_view> roots{};
  bool (*roots_with)(const OpEntry&) = nullptr;
  /// It is not tried at all in a graph that lacks this op.
  std::string_view needs{};
  Pattern pattern = any("root");
  /// Builds the value that takes the root's place, or gives `no_value` to decline. One of another
  /// type or shape than the root's is declined too. It must be simpler, so that rewriting ends.
  std::function<ValueId(Match&)> replace{};
  /// Gives the private op that takes the place of the root and the claimed nodes, or declines.
  std::function<std::optional<Fused>(Match&)> fuse{};
  /// Whether `replace` pays even if other nodes read the matched nodes' results, which then remain.
  bool shares = false;
};

inline bool is_elementwise(const OpEntry& op) { return op.traits.elementwise != Elementwise::no; }

using Rules = std::vector<Rule>;

/// Each file of rules defines one of these, which enters them into their stages.
struct RuleSet {
  explicit RuleSet(Rules (*make)());
};

/// Applies the stage's rules at each node in turn. Returns whether any of them fitted.
bool sweep(FlatGraph& graph, const Context& context, Stage stage);

}  // namespace runner::rewrite
