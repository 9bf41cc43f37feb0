#pragma once

#include <memory>
#include <vector>

#include "src/runner/stages/staged_run.h"

namespace runner {

/// What a runner has made of its graph. That is one program; or one for each way through the
/// branches on sizes, made when a setup first takes it; or stages, if the graph depends on data.
class Programs {
 public:
  Programs(const Context& context, const Graph& graph);

  /// It has the graph's ports. It is also the program that runs, unless there are control nodes.
  [[nodiscard]] const Program& whole() const { return *whole_; }
  [[nodiscard]] bool has_stages() const { return staged_ != nullptr; }
  /// Throws if the graph depends on data.
  void require_one_plan() const;

  std::shared_ptr<const Program> at(const DimValues& dims);
  /// Those that `at` has given so far.
  std::vector<std::shared_ptr<const Program>> made();

  TensorList run_stages(const GivenTensors& given, Stream stream, std::vector<Plan>* plans);

 private:
  std::shared_ptr<const Program> whole_;
  std::shared_ptr<const GraphData> branching_;  ///< Set if there are branches on sizes alone.
  std::unique_ptr<const StagedProgram> staged_;
  Mutex mutex_;
  std::vector<std::shared_ptr<const Program>> made_;
  std::vector<std::unique_ptr<TensorPool>> idle_pools_;
};

}  // namespace runner
