#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

// Puts small kernels that do not depend on their neighbours into lanes of their own, which a CUDA
// graph runs side by side. Large kernels fill the GPU anyway, and so all stay in lane 0, the main
// one.
namespace runner {

struct Task {
  double microseconds = 0;
  std::size_t held_bytes = 0;        ///< Of the workspace that it reads or writes.
  bool may_leave = true;             ///< Whether it may run outside the main lane.
  std::vector<std::size_t> needs{};  ///< The earlier tasks that must end before it starts.
};

struct ScheduledTask {
  std::size_t lane = 0;
  /// The tasks in other lanes that it has to wait for, beyond what its own lane has waited for.
  std::vector<std::size_t> waits_for{};
  /// It runs after all main tasks before `earliest`, and has ended when main task `latest` starts.
  /// So its buffers must be live throughout. Both are its own index for a task in the main lane.
  std::size_t earliest = 0;
  std::size_t latest = 0;
};

inline constexpr std::size_t most_lanes = 8;

/// One entry for each task, or none if one lane is about as fast. Each lane keeps the tasks' order.
std::vector<ScheduledTask> schedule(const std::vector<Task>& tasks);

}  // namespace runner
