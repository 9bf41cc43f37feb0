#pragma once

#include <array>

#include "src/context/context_state.h"
#include "src/context/trace.h"

namespace runner {

/// Adds its own life to a context's statistics, and to its trace if it has one.
class PhaseTimer {
 public:
  /// `subject` must outlive it.
  PhaseTimer(detail::ContextState& context, Phase phase, std::string_view subject)
      : context_(context), phase_(static_cast<std::size_t>(phase)), subject_(subject) {}
  PhaseTimer(const PhaseTimer&) = delete;
  PhaseTimer& operator=(const PhaseTimer&) = delete;

  ~PhaseTimer() {
    const auto elapsed = Trace::Clock::now() - start_;
    context_.nanoseconds.at(phase_) += std::chrono::nanoseconds(elapsed).count();
    if (context_.trace == nullptr) return;
    constexpr std::array names{"setup", "inference", "choice", "tuning", "solver"};
    try {
      context_.trace->add("", names.at(phase_), start_, elapsed, {{"of", subject_}});
      if (phase_ == static_cast<std::size_t>(Phase::setup)) context_.trace->flush();
    } catch (const std::exception&) {
      return;  // A span is not worth ending the process for.
    }
  }

 private:
  detail::ContextState& context_;
  std::size_t phase_;
  std::string_view subject_;
  Trace::Clock::time_point start_ = Trace::Clock::now();
};

}  // namespace runner
