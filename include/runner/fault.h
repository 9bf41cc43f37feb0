#pragma once

#include <cstdint>

#include "runner/export.h"

namespace runner {

/// Where a kernel reports a bad value that only it can see, before it skips the access.
/// Pass it by value to device code. `Execution::check` throws the first one that was recorded.
struct FaultSink {
  struct alignas(16) Record {
    std::uint32_t ticket;
    std::uint32_t node_and_code;
    std::int64_t value;
  };

  Record* record = nullptr;
  /// Rises each time that the record changes hands, so that late work of an execution which is
  /// gone cannot pass for, or overwrite, that of the next.
  std::uint32_t ticket = 0;
  std::uint32_t node = 0;

  /// `value` and `code` are handed to the kernel's `describe_fault`.
  RUNNER_HOST_DEVICE void report(std::int64_t value, std::uint8_t code = 0) const {
    if (static_cast<volatile std::uint32_t&>(record->ticket) >= ticket) return;
    const std::uint32_t where = (node << 8U) | code;
#ifdef __CUDA_ARCH__
    // One store, so that threads which fail together cannot mix their records.
    const std::uint64_t head = (static_cast<std::uint64_t>(where) << 32U) | ticket;
    asm volatile("st.volatile.v2.u64 [%0], {%1, %2};" ::"l"(record), "l"(head), "l"(value)
                 : "memory");
#else
    *record = {ticket, where, value};
#endif
  }
};

}  // namespace runner
