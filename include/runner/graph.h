#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "runner/condition.h"
#include "runner/dim.h"
#include "runner/export.h"
#include "runner/op.h"
#include "runner/tensor.h"

namespace runner {

class Context;
struct GraphNode;

namespace detail {
struct GraphState;
}

/// A tensor in a graph.
class RUNNER_API Value {
 public:
  /// An optional operand that is left out.
  Value() = default;

  explicit operator bool() const { return graph_ != nullptr; }
  [[nodiscard]] std::string name() const;
  /// These run the shape rules of the nodes so far, and throw if one of them fails.
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] Dims shape() const;
  /// A negative axis counts from the end.
  [[nodiscard]] Dim dim(std::int64_t axis) const;

 private:
  friend struct detail::GraphState;
  std::shared_ptr<detail::GraphState> graph_;
  std::int32_t id_ = -1;
};

/// A node's input: a value, a number, or `{}` for an optional one that is left out.
struct Operand {
  Operand() = default;
  Operand(Value value) : held(std::move(value)) {}
  Operand(bool number) : held(number) {}
  template <std::integral T>
  Operand(T number) : held(static_cast<std::int64_t>(number)) {}
  template <std::floating_point T>
  Operand(T number) : held(static_cast<double>(number)) {}
  Operand(const char*) = delete;

  std::variant<Value, bool, std::int64_t, double> held;
};

/// A named input, state or output, with its declared type.
struct Port {
  std::string name;
  ValueType type;
};

/// What the sizes of a run must satisfy.
struct Requirement {
  Condition condition;
  std::string message;  ///< Empty if the condition speaks for itself.

  friend bool operator==(const Requirement&, const Requirement&) = default;
};

/// Ops and the tensors between them. Copies of a Graph refer to the same graph; runners and calls
/// take a snapshot. Shapes are checked when a runner is made, where each node has its full path.
class RUNNER_API Graph {
 public:
  explicit Graph(std::string name = "graph");
  /// Lets `Value::dim` see through the ops that are registered with `context`.
  Graph(std::string name, const Context& context);

  /// A size that is a bare name is dynamic, and is bound by the tensor that the caller passes.
  Value input(std::string name, DType dtype, Dims shape);
  /// A caller's tensor that ops update in place, such as a KV cache.
  Value state(std::string name, DType dtype, Dims shape);
  /// The tensor must hold its values when a runner is made, and keep them while the runner lives.
  /// One on another device is copied over.
  Value constant(std::string name, Tensor tensor);

  /// Adds a node with one output, which takes the node's name. Without a name, it gets the op's.
  Value add(Op op, const std::vector<Operand>& inputs, std::string name = "");
  /// Adds a node with these outputs. An empty name is filled in.
  std::vector<Value> add(Op op, const std::vector<Operand>& inputs, std::string name,
                         const std::vector<std::string>& outputs);
  /// Nests `callee`, given its inputs and then its states, and returns its outputs.
  /// `outputs` may name them.
  std::vector<Value> call(const Graph& callee, const std::vector<Operand>& inputs,
                          std::string name = "", const std::vector<std::string>& outputs = {});

  /// Adds an `if` with its two graphs, or a `loop` with its one. See runner/ops/control.h.
  std::vector<Value> nest(Op op, const std::vector<Graph>& bodies,
                          const std::vector<Operand>& inputs, std::string name = "",
                          const std::vector<std::string>& outputs = {});

  void output(std::string name, const Value& value);
  /// Makes `setup` refuse the sizes that break the condition, with `message` as the reason.
  void require(Condition condition, std::string message = "");

  [[nodiscard]] std::string name() const;
  [[nodiscard]] std::vector<Port> inputs() const;
  [[nodiscard]] std::vector<Port> states() const;
  /// Runs the shape rules.
  [[nodiscard]] std::vector<Port> outputs() const;
  /// In the order in which they were added, so each comes after those that it reads.
  [[nodiscard]] std::vector<GraphNode> nodes() const;
  [[nodiscard]] std::vector<Requirement> requirements() const;
  /// The constants of all levels, by the names under which `save_graph` refers to them.
  [[nodiscard]] TensorMap constants() const;

  /// The same names, nodes, parameters, requirements and constants' types. Constants' data is not
  /// compared.
  friend RUNNER_API bool operator==(const Graph& a, const Graph& b);

 private:
  friend struct detail::GraphState;
  std::shared_ptr<detail::GraphState> state_;
};

/// One node of a graph, as `Graph::nodes` lists it.
struct GraphNode {
  std::string name;
  Op op;                        ///< With the parameters that it was given. A call's is "call".
  std::optional<Graph> callee;  ///< A copy of the graph that it calls.
  std::vector<Operand> inputs;
  std::vector<Value> outputs;
  std::vector<Graph> bodies{};  ///< Copies of the graphs of an `if` or a `loop`.
};

}  // namespace runner
