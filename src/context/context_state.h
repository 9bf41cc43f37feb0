#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "runner/context.h"
#include "src/base/fork.h"
#include "src/cache/disk_store.h"
#include "src/cache/shared_cache.h"
#include "src/context/fault_pool.h"
#include "src/context/log.h"
#include "src/context/registry.h"
#include "src/kernels/services.h"

namespace runner {

struct ReadyKernel;
class Trace;
using Counter = std::atomic<std::uint64_t>;

/// In the order of SetupTimes.
enum class Phase : std::uint8_t { setup, inference, choice, tuning, solver };

namespace detail {

struct ContextState {
  explicit ContextState(Options settled);
  static ContextState& of(const Context& context) { return *context.state_; }
  /// A CPU context that ignores the environment, with the plainest kernel for each of these ops.
  static Context reference_for(const Registry& registry);

  std::shared_ptr<const Registry> registry();
  /// It stays where it is for the context's life.
  Counter& launches_of(const std::string& kernel);

  /// Whether kernels that can may start before the one before them has ended.
  [[nodiscard]] bool launches_early() const {
    return options.dependent_launch && gpu != nullptr && gpu->compute_capability >= 90;
  }

  const Options options;
  const Log log;
  const GpuInfo* const gpu;  ///< Null on the CPU.
  KernelServices services;
  FaultPool faults;

  Tally plan_tally;
  Tally local_tally;
  Tally global_tally;
  Tally disk_tally;
  Tally prepared_tally;
  Counter captures = 0;
  std::array<Counter, 5> nanoseconds{};  ///< By Phase.

  const std::shared_ptr<Trace> trace;
  std::atomic<bool> dumps_failed = false;

  std::optional<DiskStore> disk;
  SharedCache<std::shared_ptr<const ReadyKernel>> prepared;
  /// Two measurements at once would spoil each other.
  Mutex tuning;

  /// A constant that was made of others, for as long as they and a user of it live.
  struct Derived {
    std::vector<std::weak_ptr<void>> sources;
    std::weak_ptr<void> memory;
    Tensor borrowed;
  };

  Mutex mutex;  ///< Guards the next three.
  std::shared_ptr<const Registry> current_registry;
  std::map<std::string, Counter> launches;
  std::map<std::string, Derived> derived;

  /// Shared with each allocation, which may outlive the context.
  const std::shared_ptr<Counter> allocated_bytes = std::make_shared<Counter>(0);
};

}  // namespace detail

}  // namespace runner
