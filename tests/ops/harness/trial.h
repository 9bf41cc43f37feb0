#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "ops/harness/guarded.h"
#include "ops/harness/op_case.h"
#include "runner/graph.h"
#include "runner/ops_runner.h"

namespace runner::test {

/// A case made real on one device: its graph, its tensors and the values that it must give.
class Trial {
 public:
  Trial(const OpCase& op_case, Device device, std::size_t guard_bytes);

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] Plan setup(const OpsRunner& runner) const;
  /// Runs the plan on fresh poison, directly or as a bound execution. Says what went wrong, if
  /// anything did.
  [[nodiscard]] std::string run(const OpsRunner& runner, const Plan& plan, Stream stream,
                                bool bound) const;

 private:
  struct Slot {
    std::string name;
    GuardedTensor memory;
    Array expected{};  ///< Only for what is written.
  };

  /// Returns its operand, having given a tensor its memory.
  Operand add_input(const Input& input, const Array& values, const std::string& name);
  [[nodiscard]] std::string check_fault(const std::function<void()>& check) const;
  [[nodiscard]] std::string check_memory() const;

  Device device_;
  std::size_t guard_bytes_;
  Graph graph_;
  Bindings bindings_;
  std::vector<Slot> read_;
  std::vector<Slot> written_;
  bool exact_ = true;
  std::string last_node_;
  std::optional<std::int64_t> fault_;
};

}  // namespace runner::test
