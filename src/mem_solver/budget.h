#pragma once

#include <algorithm>
#include <chrono>
#include <limits>

#include "src/mem_solver/problem.h"

namespace runner::mem {

/// Ends a computation after some work, at a deadline, or when the budget it was cut from ends.
class Budget {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Budget(Work work, Budget* parent = nullptr) : left_(work), parent_(parent) {}

  explicit Budget(std::chrono::duration<double> time) : left_(std::numeric_limits<Work>::max()) {
    // Anything much longer would overflow the clock.
    const std::chrono::duration<double> decade = std::chrono::years(10);
    deadline_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(std::min(time, decade));
  }

  void spend(Work work) {
    left_ -= work;
    if (parent_ != nullptr) parent_->spend(work);
    if (deadline_ == Clock::time_point::max()) return;
    unclocked_ += work;
    if (unclocked_ < work_between_clocks) return;
    unclocked_ = 0;
    if (Clock::now() >= deadline_) left_ = 0;
  }

  [[nodiscard]] bool spent() const {
    return left_ <= 0 || (parent_ != nullptr && parent_->spent());
  }

 private:
  static constexpr Work work_between_clocks = 50'000;

  Work left_;
  Budget* parent_ = nullptr;
  Clock::time_point deadline_ = Clock::time_point::max();
  Work unclocked_ = 0;
};

}  // namespace runner::mem
