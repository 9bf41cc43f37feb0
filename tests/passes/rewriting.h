#pragma once

#include <string>
#include <vector>

#include "passes/flat.h"
#include "runner/fixtures.h"
#include "tools/tolerance.h"

namespace runner::test {

/// Builds a graph as a formula, and shows which ops the rewrites leave of it.
class Rewriting : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (!IsSkipped()) context = Context({.device = device()});
  }

  /// Forgets the graph. Later inputs and weights have this type.
  void start(DType type) {
    graph = Graph();
    dtype = type;
  }
  Value input(const Dims& shape) { return input(shape, dtype); }
  Value input(const Dims& shape, DType type) {
    return graph.input(text("x{}", graph.inputs().size()), type, shape);
  }
  Value weight(const Shape& shape) { return weight(shape, dtype); }
  Value weight(const Shape& shape, DType type) {
    ++weights_;
    return graph.constant(text("w{}", weights_), random(context, type, shape, weights_, 0.5));
  }

  template <class T, class... Operands>
  Value op(const Operands&... operands) {
    return graph.add(T{}, {operands...});
  }
  Value op(const Op& own, const std::vector<Operand>& operands) { return graph.add(own, operands); }
  Value add(const Operand& a, const Operand& b) { return op<ops::Add>(a, b); }
  Value sub(const Operand& a, const Operand& b) { return op<ops::Sub>(a, b); }
  Value mul(const Operand& a, const Operand& b) { return op<ops::Mul>(a, b); }
  Value div(const Operand& a, const Operand& b) { return op<ops::Div>(a, b); }
  Value cast(const Value& x, DType to) { return op(ops::Cast{to}, {x}); }
  Value reshape(const Value& x, const Dims& shape) { return op(ops::Reshape{shape}, {x}); }

  /// Makes `result` an output, and expects the same values with rewrites and without. Returns the
  /// ops that are computed in each run, without the views.
  std::vector<std::string> ops_for(const Value& result) {
    graph.output(text("y{}", graph.outputs().size()), result);
    expect_same_values();
    FlatGraph flat =
        Flattener(detail::ContextState::of(context).registry()).finish(*snapshot(graph));
    ConstantFolding fold(flat, context, evaluate);
    rewritten = simplify(remove_dead_nodes(std::move(flat)), context, fold);
    verify_graph(rewritten);
    std::vector<std::string> names;
    for (const FlatNode& node : rewritten.nodes) {
      if (node.entry != nullptr && !node.entry->def.view) names.push_back(node.op.name);
    }
    return names;
  }

  /// The node of this op after `ops_for`.
  [[nodiscard]] const FlatNode& node(std::string_view name) const {
    for (const FlatNode& own : rewritten.nodes) {
      if (own.op.name == name) return own;
    }
    fail(Code::argument, "there is no {}", name);
  }

  Context context{{.device = Device::cpu()}};
  Graph graph;
  FlatGraph rewritten;
  DType dtype = DType::f32;
  /// The values of the dynamic sizes.
  DimValues dims{{"batch", 2}, {"tokens", 7}, {"slots", 11}};

 private:
  void expect_same_values() {
    TensorList inputs;
    for (const auto& [name, type] : graph.inputs()) {
      const Tensor tensor = Tensor::host(type.dtype, to_shape(type.shape, dims));
      random_fill(tensor, inputs.size(), {.low = 0, .high = 2});
      inputs.push_back({name, tensor});
    }
    const Context plain({.device = Device::cpu(), .fuse = false});
    const TensorList wanted = OpsRunner(plain, graph).run(inputs);
    const TensorList found = OpsRunner(context, graph).run(inputs);
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      EXPECT_LE(relative_error(found[i], wanted[i]), tools::tolerance_of(dtype));
    }
    after_passes(context, graph);
  }

  std::uint64_t weights_ = 0;
};

}  // namespace runner::test
