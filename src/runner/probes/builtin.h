#pragma once

#include <memory>
#include <string>

#include "runner/observer.h"
#include "src/runner/plan/plan_data.h"

// The built-in probes. Each is an observer of one execution.
namespace runner {

/// An execution's kernel nodes with their tensors. It outlives the probes that are given it.
struct Watched {
  struct Node {
    KernelNodeInfo info;
    TensorList inputs;  ///< Those that were given.
    TensorList outputs;
  };

  const PlanData& plan;
  const std::vector<void*>& ports;
  const std::vector<void*>& resolved;
  std::vector<Node> nodes{};

  [[nodiscard]] detail::ContextState& context() const { return plan.context(); }
  [[nodiscard]] bool on_gpu() const { return context().gpu != nullptr; }
  /// For the kernels so far. An error names this node's tensors; its caller adds the node.
  void wait(const NodeEvent& event, std::string_view when) const;
};

/// Also reports, in `check()`, on launches that were captured by the caller.
class OverflowProbe : public Observer {
 public:
  virtual void check() = 0;
  /// Null unless the node's kernel marks what is not finite.
  [[nodiscard]] virtual std::uint32_t* mark(std::size_t node) const = 0;
};

std::unique_ptr<OverflowProbe> make_overflow_probe(const Watched& watched);
std::unique_ptr<Observer> make_sync_probe(const Watched& watched);
std::unique_ptr<Observer> make_dump_probe(const Watched& watched);
std::unique_ptr<Observer> make_verify_probe(const Watched& watched);
std::unique_ptr<Observer> make_guard_probe(const Watched& watched);
std::unique_ptr<Observer> make_trace_probe(const Watched& watched);
std::unique_ptr<Observer> make_nvtx_probe(const Watched& watched);

/// Such as "x: bf16[2, 64], w: bf16[8, 64] -> y: bf16[2, 8]".
std::string describe_tensors(const TensorList& inputs, const TensorList& outputs);

/// The index of element number `place`, where `axes` gives the order, outermost first.
Shape index_at(const Shape& shape, const Shape& axes, std::int64_t place);

}  // namespace runner
