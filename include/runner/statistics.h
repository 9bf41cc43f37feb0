#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace runner {

struct CacheCounters {
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t evictions = 0;
};

/// Seconds spent on making plans. All of it is in `total`, and `tuning` is also in `choice`.
struct SetupTimes {
  double total = 0;
  double inference = 0;
  double choice = 0;  ///< Finding and preparing kernels.
  double tuning = 0;
  double solver = 0;
};

/// What a context's runners have done since it was made, or since its statistics were reset.
struct Statistics {
  CacheCounters plans;
  CacheCounters local;   ///< Choices, for each thread.
  CacheCounters global;  ///< Choices, for the process.
  CacheCounters disk;    ///< Measured choices and compiled kernels.
  /// Prepared kernels.
  CacheCounters prepared;
  std::uint64_t library_plans = 0;  ///< cuDNN plans and NVRTC kernels built; each is slow.
  std::uint64_t captures = 0;       ///< CUDA graphs captured.
  /// By kernel name. Replays of the runner's CUDA graphs count; those of a caller's own do not.
  std::map<std::string, std::uint64_t> launches;
  SetupTimes setup_seconds;
};

}  // namespace runner
