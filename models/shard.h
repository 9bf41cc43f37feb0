#pragma once

#include <cstdint>
#include <string>

#include "runner/context.h"
#include "runner/graph.h"

namespace runner::models {

/// A rank's part of one axis of a weight. What lies past the axis's end is zeros.
struct Share {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// This rank's place in a model that is spread over a context's communicator. Without one, every
/// share is the whole, and no node is added.
class Shard {
 public:
  Shard() = default;
  explicit Shard(const Context& context);

  [[nodiscard]] bool is_spread() const { return spread_; }
  [[nodiscard]] bool is_first() const { return rank_ == 0; }

  /// The rows or columns of whole heads. Throws, naming the config's `key`, unless they divide.
  [[nodiscard]] Share heads(std::int64_t count, std::int64_t head_size, const char* key) const;
  /// Nearly equal shares, for an axis that is summed over.
  [[nodiscard]] Share balanced(std::int64_t size) const;
  /// Equal shares, for an axis that is gathered.
  [[nodiscard]] Share padded(std::int64_t size) const;

  /// `residual` and the `part` of every rank, added up.
  Value sum(Graph& graph, const Value& part, const Value& residual) const;
  /// Joins the ranks' `padded` shares of the last axis, which has `size` in all.
  Value gather(Graph& graph, const Value& part, std::int64_t size, const std::string& name) const;

 private:
  bool spread_ = false;
  std::int64_t rank_ = 0;
  std::int64_t ranks_ = 1;
};

}  // namespace runner::models
