// RNN, GRU and LSTM, as one linear over all steps and then our recurrent op.
#include <algorithm>
#include <cctype>

#include "runner/ops.h"
#include "src/formats/onnx/node.h"

namespace runner::onnx {
namespace {

/// `x` is [directions, gates * size, ...]. `order` has ONNX's place for each of our gates.
Term reordered(const Term& x, const Integers& order) {
  const Dim size = x.dim(1) / order.size();
  Terms gates;
  for (const std::int64_t gate : order) gates.push_back(narrow(x, 1, gate * size, size));
  return concat(1, gates);
}

/// Whether each direction has these activations.
bool has_activations(const Node& node, const std::vector<std::string>& wanted) {
  const std::vector<std::string>& given = node.attribute("activations").words;
  for (std::size_t i = 0; i < given.size(); ++i) {
    const auto same = [](unsigned char a, char b) { return std::tolower(a) == b; };
    if (!std::ranges::equal(given[i], wanted[i % wanted.size()], same)) return false;
  }
  return true;
}

Terms recurrence(const Node& node, Op op, const Integers& order,
                 const std::vector<std::string>& activations) {
  if (node.has("activations") && !has_activations(node, activations))
    unsupported("activations={}", join(node.attribute("activations").words));
  const bool batch_first = node.flag("layout");
  const auto by_steps = [&](const Term& x) { return x && batch_first ? transpose(x, 0, 1) : x; };
  const Term x = by_steps(node[0]);
  const Term w = reordered(node[1], order);
  const Dim rows = w.dim(1);
  const auto bias = [&](int half) {
    return node.optional(3) ? reordered(narrow(node[3], 1, half * rows, rows), order) : Term();
  };
  const Term gates = emit(
      "linear", {x, reshape(w, {w.dim(0) * rows, w.dim(2)}), bias(0) ? flat(bias(0)) : Term()});
  Args operands{reshape(gates, {x.dim(0), x.dim(1), w.dim(0), rows}),
                reordered(node[2], order),
                bias(1),
                by_steps(node.optional(5)),
                node.optional(4),
                by_steps(node.optional(6)),
                node.optional(7) ? reordered(node[7], {0, 2, 1}) : Term()};
  const std::string direction = node.word("direction", {"forward", "reverse", "bidirectional"});
  if (w.dim(0) != (direction == "bidirectional" ? 2 : 1))
    fail(Code::shape, "its weight {} does not fit direction={}", node[1].shape(), direction);
  op.params.push_back({"reverse", direction == "reverse"});
  if (node.has("clip")) op.params.push_back({"clip", node.real("clip", 0)});
  Terms results = emit_all(order.size() == 4 ? 3 : 2, op, operands);
  results[0] = transpose(results[0], batch_first ? 0 : 2, 1);
  for (Term& state : std::span(results).subspan(1)) {
    // A sequence without steps ends in zeros, as in ONNX Runtime.
    if (node.optional(4)) state = where(along(emit("gt", {node[4], 0}), 1, 3), state, 0);
    state = by_steps(state);
  }
  return results;
}

Term reverse_sequences(const Node& node) {
  const Term x = node[0];
  const std::int64_t time = x.axis(node.integer("time_axis", 0));
  const Term steps = along(node.builder.range(0, x.dim(time)), time, x.rank());
  const Term lengths = along(node[1], x.axis(node.integer("batch_axis", 1)), x.rank());
  return emit(
      ops::Gather{time},
      {x, expand(where(emit("lt", {steps, lengths}), lengths - 1 - steps, steps), x.shape())});
}

}  // namespace

void add_recurrent_ops(Translations& all) {
  all["RNN"] = [](const Node& n) {
    const std::string own = n.has("activations") && has_activations(n, {"relu"}) ? "relu" : "tanh";
    return recurrence(n, Op("rnn", {{"nonlinearity", own}}), {0}, {own});
  };
  all["GRU"] = [](const Node& n) {
    return recurrence(n, Op("gru", {{"reset_first", !n.flag("linear_before_reset")}}), {1, 0, 2},
                      {"sigmoid", "tanh"});
  };
  all["LSTM"] = [](const Node& n) {
    if (n.flag("input_forget")) unsupported("input_forget");
    return recurrence(n, Op("lstm"), {0, 2, 3, 1}, {"sigmoid", "tanh", "tanh"});
  };
  all["ReverseSequence"] = reverse_sequences;
}

}  // namespace runner::onnx
