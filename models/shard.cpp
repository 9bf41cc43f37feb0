#include "models/shard.h"

#include <numeric>

#include "runner/ops/collectives.h"
#include "runner/ops/elementwise.h"
#include "runner/ops/views.h"
#include "src/base/arithmetic.h"
#include "src/base/format.h"

namespace runner::models {

Shard::Shard(const Context& context) {
  if (const auto& communicator = context.options().communicator) {
    spread_ = true;
    rank_ = communicator->rank();
    ranks_ = communicator->size();
  }
}

Share Shard::heads(std::int64_t count, std::int64_t head_size, const char* key) const {
  if (count % ranks_ != 0) {
    fail(Code::argument, "{} is {}, which {} ranks do not divide", key, count, ranks_);
  }
  const std::int64_t own = count / ranks_ * head_size;
  return {rank_ * own, own};
}

Share Shard::balanced(std::int64_t size) const {
  // Whole tiles of a product, and whole groups of int4, where the size allows.
  std::int64_t unit = std::gcd(size, 128);
  while (unit > 1 && size / unit < 4 * ranks_) unit /= 2;
  const auto start = [&](std::int64_t rank) { return size / unit * rank / ranks_ * unit; };
  return {start(rank_), start(rank_ + 1) - start(rank_)};
}

Share Shard::padded(std::int64_t size) const {
  constexpr std::int64_t aligned = 8;
  const std::int64_t own = spread_ ? round_up(divide_up(size, ranks_), aligned) : size;
  return {rank_ * own, own};
}

// The first rank adds the residual beforehand, where its product's kernel does that for nothing.
Value Shard::sum(Graph& graph, const Value& part, const Value& residual) const {
  const Value own = is_first() ? graph.add(ops::Add{}, {part, residual}, "residual") : part;
  return spread_ ? graph.add(ops::AllReduce{}, {own}, "all_reduce") : own;
}

Value Shard::gather(Graph& graph, const Value& part, std::int64_t size,
                    const std::string& name) const {
  if (!spread_) return part;
  Dims shape = part.shape();
  Value x = graph.add(ops::Reshape{{1, -1, shape.back()}}, {part}, name + "_rows");
  x = graph.add(ops::AllGather{ranks_}, {x}, name + "_gather");
  x = graph.add(ops::Transpose{0, 1}, {x}, name + "_by_row");
  shape.back() = shape.back() * ranks_;
  x = graph.add(ops::Reshape{shape}, {x}, name + "_padded");
  return graph.add(ops::Narrow{.dim = -1, .length = size}, {x}, name + "_whole");
}

}  // namespace runner::models
