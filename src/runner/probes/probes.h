#pragma once

#include <memory>
#include <vector>

#include "src/runner/probes/builtin.h"
#include "src/runner/probes/probe.h"

namespace runner {

/// All the observers of one execution: the probes that the settings turn on, and the user's.
/// They are closed in the reverse order of opening.
class Probes : public Probe {
 public:
  static bool wanted(const Options& options);
  static bool wanted_beside_overflow(const Options& options);
  Probes(const PlanData& plan, const std::vector<void*>& ports, const std::vector<void*>& resolved);

  [[nodiscard]] bool replayable() const;
  /// Whether only kernels come between the plan's, so that those may still start early.
  [[nodiscard]] bool allows_early_launch() const override;
  [[nodiscard]] std::uint32_t* non_finite_mark(std::size_t node) const override;

  void begin(Stream stream, bool in_callers_capture);
  void before(std::size_t node, Stream stream) override;
  void after(std::size_t node, Stream stream) override;
  void end();
  void check();

 private:
  [[nodiscard]] bool skips(const Observer& observer) const {
    return run_.in_callers_capture && observer.waits();
  }
  [[nodiscard]] NodeEvent event(std::size_t node, Stream stream) const;

  Watched watched_;
  RunEvent run_;
  std::vector<std::shared_ptr<Observer>> observers_;
  std::shared_ptr<OverflowProbe> overflow_;
};

}  // namespace runner
