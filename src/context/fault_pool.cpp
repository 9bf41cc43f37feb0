#include "src/context/fault_pool.h"

#include <cstring>

#include "src/device/gpu.h"
#include "src/device/host_memory.h"

namespace runner {

FaultSink FaultPool::take() {
  const std::scoped_lock lock(mutex_);
  if (free_.empty()) grow();
  FaultSink sink = free_.back();
  free_.pop_back();
  ++sink.ticket;
  return sink;
}

void FaultPool::give_back(const FaultSink& sink) noexcept {
  if (!mutex_.lock_unless_abandoned()) return;
  const std::scoped_lock lock(std::adopt_lock, mutex_);
  if (sink.ticket != UINT32_MAX) free_.push_back(sink);
}

void FaultPool::grow() {
  constexpr std::size_t records = 1024;
  constexpr std::size_t bytes = records * sizeof(FaultSink::Record);
  // Room for every record, so that giving one back cannot fail.
  free_.reserve((pages_.size() + 1) * records);
  pages_.push_back(device_.is_cuda() ? gpu::allocate_mapped(bytes) : allocate_host(bytes));
  auto* first = static_cast<FaultSink::Record*>(std::memset(pages_.back().get(), 0, bytes));
  for (std::size_t i = 0; i < records; ++i) free_.push_back({first + i});
}

}  // namespace runner
