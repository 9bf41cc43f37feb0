// If, Loop and Scan. A subgraph gets a builder of its own, which takes what it reads from the graph
// around it as further inputs.
#include <algorithm>

#include "runner/ops.h"
#include "src/formats/onnx/node.h"

namespace runner::onnx {
namespace {

Builder::Ending ending_of(Builder& body, const Terms& results) {
  Builder::Ending ending{{}, body.take_requirements()};
  for (const Term& result : results)
    ending.outputs.emplace_back(text("result{}", ending.outputs.size()), result);
  return ending;
}

/// The type, with a new name for each size that the graph around the body cannot tell.
ValueType seen_from_outside(const Builder& body, Builder& outer, ValueType type,
                            const Dims& otherwise) {
  for (std::size_t axis = 0; axis < type.shape.size(); ++axis) {
    if (type.shape[axis] != otherwise[axis] || !body.is_outer_size(type.shape[axis]))
      type.shape[axis] = outer.new_size();
  }
  return type;
}

Terms inlined(const Node& node, bool holds) {
  Terms results = node.subgraph(node.builder, holds ? "then_branch" : "else_branch", {});
  node.builder.begin_node(node.name);
  return results;
}

/// A branch that cannot be built, such as one that squeezes an axis which is never 1.
struct Branch {
  Builder::Ending ending;
  std::optional<Error> failure{};
};

Branch branch_of(const Node& node, Builder& body, const char* name) {
  try {
    return {ending_of(body, node.subgraph(body, name, {}))};
  } catch (const Error& error) {
    if (error.code() != Code::shape) throw;
    return {ending_of(body, {}), error};
  }
}

/// Makes a branch that cannot be built fail when it is taken, with results like the other's.
void stand_in(Builder& body, Branch& failed, const Branch& other) {
  for (const auto& [name, term] : other.ending.outputs)
    failed.ending.outputs.emplace_back(name, body.full(Dims(term.rank(), 0), 0, term.dtype()));
  failed.ending.requirements = {{{0, Condition::Relation::eq, 1}, failed.failure->what()}};
}

Terms branch(const Node& node) {
  const Term truth = scalar(node[0]);
  const std::optional<Dim> on_sizes =
      truth.known() != nullptr ? truth.known()->elements[0].as_dim() : std::nullopt;
  if (on_sizes && on_sizes->is_static()) return inlined(node, on_sizes != 0);
  Builder body(node.builder);
  std::array branches{branch_of(node, body, "then_branch"), branch_of(node, body, "else_branch")};
  auto& [first, second] = branches;
  if (first.failure && second.failure) throw Error(*first.failure);
  const bool ranks_agree = std::ranges::equal(
      first.ending.outputs, second.ending.outputs,
      [](const auto& a, const auto& b) { return a.second.rank() == b.second.rank(); });
  // A graph's ranks are fixed, so it can then serve only the sizes that take one of the branches.
  if (on_sizes && !ranks_agree) {
    const bool holds = second.failure || (!first.failure && node.builder.import().guess());
    node.builder.require({*on_sizes, holds ? Condition::Relation::ne : Condition::Relation::eq, 0},
                         "its other branch gives another rank");
    return inlined(node, holds);
  }
  if (first.failure) stand_in(body, first, second);
  if (second.failure) stand_in(body, second, first);
  if (!first.failure && !second.failure && !ranks_agree)
    unsupported("a choice between results of different ranks");

  std::vector<ValueType> types;
  for (std::size_t i = 0; i < first.ending.outputs.size(); ++i) {
    const Term a = branches.at(first.failure ? 1 : 0).ending.outputs[i].second;
    const Term b = branches.at(second.failure ? 0 : 1).ending.outputs[i].second;
    types.push_back(seen_from_outside(body, node.builder, {a.dtype(), a.shape()}, b.shape()));
  }
  Args operands(body.captured().begin(), body.captured().end());
  std::optional<Condition> condition;
  if (on_sizes) {
    condition.emplace(*on_sizes, Condition::Relation::ne, 0);
  } else {
    operands.insert(operands.begin(), truth);
  }
  return node.builder.nest(ops::If{},
                           {body.finish(node.name + ".then", first.ending),
                            body.finish(node.name + ".else", second.ending)},
                           operands, types, condition);
}

/// Gives the body's results, which are the next carried values and then the stacked ones.
using Step = std::function<Terms(Builder& body, const Term& step, const Terms& carried)>;

/// Builds the body again, with names for the sizes that a step changes, until none does.
Terms repeated(const Node& node, ops::Loop op, const Terms& initial, const Step& step) {
  Builder& outer = node.builder;
  op.carried = std::ssize(initial);
  std::vector<ValueType> types;
  for (const Term& term : initial) types.push_back({term.dtype(), term.shape()});
  for (Dims varying;;) {
    Builder body(outer);
    Terms carried = body.begin_loop(types, varying);
    const Term index = carried[0];
    carried.erase(carried.begin());
    const Terms results = step(body, index, carried);
    if (results.size() < initial.size()) fail(Code::graph, "its body has too few outputs");
    const std::size_t settled = varying.size();
    for (std::size_t i = 0; i < initial.size(); ++i) {
      const Dims after = results[i].shape();
      if (after.size() != types[i].shape.size())
        unsupported("a carried value that changes its rank");
      for (std::size_t axis = 0; axis < after.size(); ++axis) {
        Dim& size = types[i].shape[axis];
        if (size != after[axis] && std::ranges::count(varying, size) == 0)
          size = varying.emplace_back(outer.import().new_size(node.name));
      }
    }
    if (varying.size() > settled) continue;

    for (std::size_t i = 0; i < results.size(); ++i) {
      if (i >= initial.size()) types.push_back({results[i].dtype(), results[i].shape()});
      types[i] = seen_from_outside(body, outer, types[i], types[i].shape);
      if (i < initial.size()) continue;
      types[i].shape.insert(types[i].shape.begin(),
                            op.conditional ? outer.new_size() : max(*op.trips, 0));
    }
    Args operands(initial.begin(), initial.end());
    operands.insert(operands.end(), body.captured().begin(), body.captured().end());
    return outer.nest(op, {body.finish(node.name + ".body", ending_of(body, results))}, operands,
                      types);
  }
}

bool is_true(const Term& term) {
  return term.known() != nullptr && term.known()->is_static() &&
         term.known()->elements.at(0).value() != 0;
}

Terms loop(const Node& node) {
  ops::Loop op;
  if (node.optional(0)) op.trips = sizes_in(emit("relu", {scalar(node[0])}))[0];
  Terms initial(node.inputs.begin() + std::min<std::ptrdiff_t>(std::ssize(node.inputs), 2),
                node.inputs.end());
  const auto always = [](Builder& builder) { return cast(builder.integer(1), DType::boolean); };
  const Term first = node.optional(1) ? scalar(node[1]) : always(node.builder);
  // A loop that cannot stop early never has to wait for its condition.
  bool stops = !op.trips || !is_true(first);
  const Step step = [&](Builder& body, const Term& index, Terms inputs) {
    if (op.conditional) inputs.erase(inputs.begin());
    inputs.insert(inputs.begin(), {index, always(body)});
    Terms results = node.subgraph(body, "body", inputs);
    results.at(0) = scalar(results.at(0));
    stops = stops || !is_true(results[0]);
    if (!op.conditional) results.erase(results.begin());
    return results;
  };
  if (!stops) {
    const Terms results = repeated(node, op, initial, step);
    if (!stops) return results;
  }
  op.conditional = true;
  initial.insert(initial.begin(), first);
  const Terms results = repeated(node, op, initial, step);
  return {results.begin() + 1, results.end()};
}

Terms scan(const Node& node) {
  if (node.opset < 9) unsupported("the batched form of opset 8");
  const std::int64_t count = node.integer("num_scan_inputs");
  if (count < 1 || count > std::ssize(node.inputs))
    fail(Code::graph, "it cannot scan {} inputs", count);
  const Terms initial(node.inputs.begin(), node.inputs.end() - count);
  const Integers axes = node.list("scan_input_axes", count, 0);
  const Integers backwards = node.list("scan_input_directions", count, 0);
  const Dim length = node[initial.size()].dim(axes[0]);
  for (std::int64_t i = 1; i < count; ++i)
    node.builder.require({node[initial.size() + i].dim(axes[i]), Condition::Relation::eq, length},
                         "its sequences must have one length");
  Terms results = repeated(
      node, {.trips = length}, initial, [&](Builder& body, const Term& step, Terms inputs) {
        for (std::int64_t i = 0; i < count; ++i) {
          const Term whole = body.capture(node[initial.size() + i]);
          const Term place =
              backwards[i] != 0 ? body.integer(whole.dim(axes[i]) - 1, false) - step : step;
          inputs.push_back(take(whole, whole.axis(axes[i]), place));
        }
        return node.subgraph(body, "body", inputs);
      });
  const std::size_t stacked = results.size() - initial.size();
  const Integers places = node.list("scan_output_axes", stacked, 0);
  const Integers prepends = node.list("scan_output_directions", stacked, 0);
  for (std::size_t i = 0; i < stacked; ++i) {
    Term& result = results[initial.size() + i];
    result = move_axis(prepends[i] != 0 ? flip(result, 0) : result, 0, places[i]);
  }
  return results;
}

}  // namespace

void add_control_ops(Translations& all) {
  all["If"] = branch;
  all["Loop"] = loop;
  all["Scan"] = scan;
}

}  // namespace runner::onnx
