#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>

#include "src/base/fork.h"
#include "src/runner/execute/execution_state.h"

namespace runner {

/// A plan's recent executions, by addresses and stream. A hit reads the shared hashes and locks
/// only its own slot, which no other thread has a reason to want.
class ExecutionCache {
 public:
  std::shared_ptr<detail::ExecutionState> get(const std::shared_ptr<const PlanData>& plan,
                                              const Bindings& bindings, Stream stream);

 private:
  static constexpr std::size_t capacity = 64;

  struct Slot {
    Mutex mutex;
    std::shared_ptr<detail::ExecutionState> execution;
    Stream stream = nullptr;
    std::atomic<std::uint64_t> last_used = 0;
  };

  std::array<std::atomic<std::uint64_t>, capacity> hashes_{};
  std::array<Slot, capacity> slots_;
  /// Ticks on each insertion, so that hits need write nothing that others read.
  std::atomic<std::uint64_t> clock_ = 1;
  Mutex inserting_;
};

}  // namespace runner
