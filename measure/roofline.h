#pragma once

#include <algorithm>
#include <map>

#include "measure/timing.h"
#include "runner/ops.h"
#include "runner/ops_runner.h"

namespace runner::tools {

/// A device's ceilings, as measured with a large negation and a large product.
class Roofline {
 public:
  explicit Roofline(const Context& context) : context_(context) {
    const std::int64_t count = context.device().is_cuda() ? 1 << 27 : 1 << 22;
    Graph graph("bandwidth");
    const Value x = graph.input("x", DType::f32, {count});
    graph.output("y", graph.add(ops::Neg{}, {x}));
    bytes_per_second_ = 8 * static_cast<double>(count) / seconds_for(graph);
  }

  [[nodiscard]] double bytes_per_second() const { return bytes_per_second_; }

  /// The least time that the node's bytes and operations allow.
  double floor_milliseconds(const KernelNodeInfo& node) {
    const double moving = static_cast<double>(node.bytes) / bytes_per_second_;
    // Below a few operations for each byte, no device is bound by its arithmetic.
    if (node.operations < node.bytes) return 1000 * moving;
    return 1000 * std::max(moving, static_cast<double>(node.operations) /
                                       operations_per_second(node.outputs[0].dtype));
  }

 private:
  double operations_per_second(DType dtype) {
    if (dtype != DType::f16 && dtype != DType::bf16) dtype = DType::f32;
    double& rate = rates_[dtype];
    if (rate > 0) return rate;
    const std::int64_t side = context_.device().is_cuda() ? 4096 : 512;
    Graph graph("arithmetic");
    const Value x = graph.input("x", dtype, {side, side});
    graph.output("y", graph.add(ops::Linear{}, {x, graph.input("w", dtype, {side, side})}));
    return rate = 2 * static_cast<double>(side * side * side) / seconds_for(graph);
  }

  [[nodiscard]] double seconds_for(const Graph& graph) const {
    const OpsRunner runner(context_, graph);
    const Plan plan = runner.setup_for({});
    const Execution execution = plan.bind({runner.random_tensors(plan, 1),
                                           {},
                                           plan.allocate_outputs(),
                                           context_.allocate(plan.workspace_bytes())});
    return time_launches(execution, context_, nullptr, 3, context_.device().is_cuda() ? 10 : 1)[0] /
           1000;
  }

  Context context_;
  double bytes_per_second_ = 0;
  std::map<DType, double> rates_;
};

}  // namespace runner::tools
