#include "src/runner/plan/schedule.h"

#include <algorithm>
#include <array>

namespace runner {
namespace {

/// A longer kernel leaves no room for another. All times are in microseconds.
constexpr double longest_side_task = 10;
/// A wait for another lane, which also keeps a kernel from launching early.
constexpr double wait_time = 2;
/// How much earlier a task must be able to start to leave the main lane.
constexpr double least_head_start = 8;
/// Lanes must save this share of the whole time.
constexpr double least_gain = 0.02;
/// What side tasks read and write lives long, and so adds to the workspace.
constexpr std::size_t most_side_bytes = std::size_t{16} << 20U;

/// List scheduling: each task goes to the lane in which it can start first.
bool assign_lanes(const std::vector<Task>& tasks, std::vector<ScheduledTask>& placed) {
  std::array<double, most_lanes> free_at{};
  std::vector<double> ends(tasks.size());
  std::size_t side_bytes = 0;
  double serial = 0;
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    const Task& task = tasks[i];
    const auto start_in = [&](std::size_t lane) {
      double start = free_at.at(lane);
      for (const std::size_t need : task.needs)
        start = std::max(start, ends[need] + (placed[need].lane == lane ? 0 : wait_time));
      return start;
    };
    const bool may_leave = task.may_leave && task.microseconds <= longest_side_task &&
                           side_bytes + task.held_bytes <= most_side_bytes;
    double best = start_in(0) - least_head_start;
    for (std::size_t lane = 1; may_leave && lane < most_lanes; ++lane) {
      if (const double start = start_in(lane); start < best) {
        best = start;
        placed[i].lane = lane;
      }
    }
    if (placed[i].lane != 0) side_bytes += task.held_bytes;
    free_at.at(placed[i].lane) = ends[i] = start_in(placed[i].lane) + task.microseconds;
    serial += task.microseconds;
  }
  return std::ranges::max(free_at) < serial * (1 - least_gain);
}

/// For each lane, one more than the index of its last task that is known to have ended.
using Clock = std::array<std::size_t, most_lanes>;

void order_lanes(const std::vector<Task>& tasks, std::vector<ScheduledTask>& placed) {
  std::vector<Clock> clocks(tasks.size());
  std::array<Clock, most_lanes> lanes{};
  std::vector<std::size_t> running;  // The side tasks that no main task has waited for yet.
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    ScheduledTask& task = placed[i];
    Clock& clock = lanes.at(task.lane);
    std::vector<std::size_t> needs = tasks[i].needs;
    std::ranges::sort(needs, std::greater());
    for (const std::size_t need : needs) {
      if (need < clock.at(placed[need].lane)) continue;
      task.waits_for.push_back(need);
      std::ranges::transform(clock, clocks[need], clock.begin(), std::ranges::max);
    }
    task.earliest = task.lane == 0 ? i : clock[0];
    task.latest = task.lane == 0 ? i : tasks.size();
    clock.at(task.lane) = i + 1;
    clocks[i] = clock;
    if (task.lane != 0) {
      running.push_back(i);
    } else if (!task.waits_for.empty()) {
      std::erase_if(running, [&](std::size_t side) {
        const bool has_ended = side < clock.at(placed[side].lane);
        if (has_ended) placed[side].latest = i;
        return has_ended;
      });
    }
  }
}

}  // namespace

std::vector<ScheduledTask> schedule(const std::vector<Task>& tasks) {
  std::vector<ScheduledTask> placed(tasks.size());
  if (!assign_lanes(tasks, placed)) return {};
  order_lanes(tasks, placed);
  return placed;
}

}  // namespace runner
