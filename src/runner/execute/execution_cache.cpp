#include "src/runner/execute/execution_cache.h"

#include <algorithm>
#include <utility>

namespace runner {

std::shared_ptr<detail::ExecutionState> ExecutionCache::get(
    const std::shared_ptr<const PlanData>& plan, const Bindings& bindings, Stream stream) {
  // Odd, so that it differs from an empty slot's.
  const std::uint64_t hash =
      (check_and_hash(*plan, bindings) + reinterpret_cast<std::uintptr_t>(stream)) | 1U;
  for (std::size_t i = 0; i < capacity; ++i) {
    if (hashes_[i].load(std::memory_order_acquire) != hash) continue;
    Slot& slot = slots_[i];
    const std::scoped_lock lock(slot.mutex);
    if (slot.stream == stream && has_addresses(*plan, bindings, slot.execution->ports)) {
      slot.last_used.store(clock_.load(std::memory_order_relaxed), std::memory_order_relaxed);
      return slot.execution;
    }
  }

  auto fresh = std::make_shared<detail::ExecutionState>(plan, addresses_of(*plan, bindings));
  std::shared_ptr<detail::ExecutionState> evicted;
  const std::scoped_lock turn(inserting_);
  auto* oldest = std::min_element(slots_.begin(), slots_.end(), [](const Slot& a, const Slot& b) {
    return a.last_used < b.last_used;
  });
  const std::scoped_lock lock(oldest->mutex);
  evicted = std::exchange(oldest->execution, fresh);
  oldest->stream = stream;
  oldest->last_used = clock_++;
  hashes_[oldest - slots_.begin()].store(hash, std::memory_order_release);
  return fresh;
}

}  // namespace runner
