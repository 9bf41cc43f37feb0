#include "runner/ops/collectives.h"

#include "src/ops/rules.h"

namespace runner {
namespace {

Types infer_all_reduce(const Inference& node) {
  node.require_dtype(
      0, {DType::f32, DType::f16, DType::bf16, DType::i8, DType::u8, DType::i32, DType::i64});
  if (const std::string op = node.params<ops::AllReduce>().op;
      op != "sum" && op != "max" && op != "min") {
    fail(Code::graph, "op must be 'sum', 'max' or 'min', not '{}'", op);
  }
  return {node.input(0)};
}

std::int64_t ranks_of(const Inference& node) {
  node.require_min_rank(0, 1);
  const std::int64_t ranks = node.params<ops::AllGather>().ranks;
  if (ranks < 1) fail(Code::graph, "ranks must be positive, not {}", ranks);
  return ranks;
}

Types infer_all_gather(const Inference& node) {
  const std::int64_t ranks = ranks_of(node);
  ValueType result = node.input(0);
  result.shape[0] = result.shape[0] * ranks;
  return {result};
}

Types infer_reduce_scatter(const Inference& node) {
  const std::int64_t ranks = ranks_of(node);
  Types result = infer_all_reduce(node);
  Dim& first = result[0].shape[0];
  if (surely_differ(first % ranks, 0)) {
    node.refuse(Code::shape, 0, text("{} ranks do not divide its first axis", ranks));
  }
  first = first / ranks;
  return result;
}

Types infer_broadcast(const Inference& node) {
  const std::int64_t source = node.params<ops::Broadcast>().src;
  if (source < 0) fail(Code::graph, "src must not be negative, as {} is", source);
  return {node.input(0)};
}

}  // namespace

void add_collective_ops(OpDefs& defs) {
  defs.add(
      define_op<ops::AllReduce>(
          {.inputs = {"input"},
           .summary =
               "The `sum`, `max` or `min` over all [ranks](../guides/parallel.md). Not for bool.",
           .infer = infer_all_reduce,
           .collective = true}),
      {.role = Role::bounded, .sensitivity = Sensitivity::inherited});
  defs.add(define_op<ops::AllGather>(
               {.inputs = {"input"},
                .summary = "The inputs of all `ranks`, of any type, joined along the first axis.",
                .infer = infer_all_gather,
                .collective = true}),
           {.role = Role::copy, .sensitivity = Sensitivity::inherited});
  defs.add(define_op<ops::ReduceScatter>(
               {.inputs = {"input"},
                .summary = "This rank's part, along the first axis, of what `all_reduce` gives.",
                .infer = infer_reduce_scatter,
                .collective = true}),
           {.role = Role::bounded, .sensitivity = Sensitivity::inherited});
  defs.add(define_op<ops::Broadcast>({.inputs = {"input"},
                                      .summary = "The input of the rank `src`, of any type.",
                                      .infer = infer_broadcast,
                                      .collective = true}),
           {.role = Role::copy, .sensitivity = Sensitivity::inherited});
}

}  // namespace runner
