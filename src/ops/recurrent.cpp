#include "src/ops/rules.h"

namespace runner {
namespace {

enum Input : std::uint8_t { gates, weight, bias, hidden, lengths, cell, peephole };

template <int gate_count>
Types infer_recurrence(const Inference& node) {
  const auto params = node.params<ops::Rnn>();
  require_among("nonlinearity", params.nonlinearity, {"tanh", "relu"});
  if (params.clip && !(*params.clip > 0))
    fail(Code::graph, "clip must be positive, not {}", *params.clip);
  require_floating(node, gates);
  node.require_rank(gates, 4);
  node.require_rank(weight, 3);
  const DType dtype = node.input(gates).dtype;
  const Dim& batch = node.input(gates).shape[1];
  const Dim& directions = node.input(weight).shape[0];
  const Dim& size = node.input(weight).shape[2];
  if (directions != 1 && directions != 2)
    node.refuse(Code::shape, weight, "it must have one or two directions");
  const auto require = [&](std::size_t input, const Dims& shape) {
    if (!node.has(input)) return;
    input == lengths ? require_indices(node, input) : node.require_same_dtype(input, gates);
    node.require_rank(input, shape.size());
    for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis)
      node.require_size(input, axis, shape[axis], text("for the shape {}", shape));
  };
  const Dims state{directions, batch, size};
  require(weight, {directions, gate_count * size, size});
  require(gates, {node.input(gates).shape[0], batch, directions, gate_count * size});
  require(bias, {directions, gate_count * size});
  require(hidden, state);
  require(lengths, {batch});
  require(cell, state);
  require(peephole, {directions, 3 * size});
  Types results(gate_count == 4 ? 3 : 2, {dtype, state});
  results[0].shape = {node.input(gates).shape[0], batch, directions, size};
  return results;
}

template <class T, int gate_count>
OpDef recurrence(const std::string& what) {
  std::vector<std::string> inputs{"gates", "weight", "bias?", "hidden?", "lengths?"};
  if (gate_count == 4) inputs.insert(inputs.end(), {"cell?", "peephole?"});
  return define_op<T>(
      {.inputs = inputs,
       .summary = what + " over any number of steps. See [recurrent layers](#recurrent-layers).",
       .infer = infer_recurrence<gate_count>,
       .index_use = [](const Inference& node, std::size_t input) -> std::optional<IndexUse> {
         if (input != lengths) return std::nullopt;
         return IndexUse{IndexUse::Kind::length, node.input(gates).shape[0]};
       },
       .work = [](const Op&, std::span<const TensorDesc* const> operands, const TensorDesc&,
                  Work plain) -> Work {
         return {plain.bytes, 2 * static_cast<std::size_t>(operands[gates]->numel()) *
                                  operands[weight]->shape[2]};
       }});
}

}  // namespace

void add_recurrent_ops(OpDefs& defs) {
  defs.add(recurrence<ops::Rnn, 1>("An Elman network"));
  defs.add(recurrence<ops::Gru, 3>("Gated recurrent units"));
  defs.add(recurrence<ops::Lstm, 4>("Long short-term memory"));
}

}  // namespace runner
