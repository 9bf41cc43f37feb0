#pragma once

#include <cstddef>
#include <string_view>

#include "runner/device.h"

// OPSRUNNER_GPU_CAP holds a Hopper card to the features of another GPU, so that tests reach the
// kernels and choices which that GPU would get.
namespace runner::gpu {

inline constexpr const char* cap_variable = "OPSRUNNER_GPU_CAP";

struct Cap {
  std::string_view name;
  int compute_capability;
  std::size_t block_shared_bytes;
  int cluster_blocks;

  /// Throws if there is no cap of that name.
  static const Cap& named(std::string_view name);

  /// Throws unless the card is of sm_90.
  [[nodiscard]] GpuInfo applied_to(GpuInfo card) const;
};

/// The cap of this process, or null.
const Cap* cap();

}  // namespace runner::gpu
