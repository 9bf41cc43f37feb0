#include "src/runner/stages/tensor_pool.h"

#include <algorithm>
#include <bit>

namespace runner {

Tensor TensorPool::take(const TensorDesc& desc) {
  constexpr std::size_t least_bytes = 512;
  if (desc.numel() == 0) return context_.empty(desc);
  const std::size_t bytes = std::bit_ceil(std::max(desc.bytes(), least_bytes));
  // Powers of two waste too much of a large block, so those grow in steps of a sixteenth.
  const std::size_t step = bytes > std::size_t{1} << 20U ? bytes / 16 : bytes;
  const std::size_t size = (desc.bytes() + step - 1) / step * step;
  const auto end = blocks_.upper_bound(size + size / 2);
  auto found = std::find_if(blocks_.lower_bound(size), end, [](const auto& entry) {
    return entry.second.memory.owner().use_count() == 1;
  });
  if (found == end) found = blocks_.emplace(size, Block{context_.allocate(size)});
  found->second.last_run = run_;
  return found->second.memory.view(desc);
}

void TensorPool::end_run() {
  constexpr std::uint64_t idle_runs = 8;
  ++run_;
  std::erase_if(blocks_,
                [&](const auto& entry) { return entry.second.last_run + idle_runs < run_; });
}

}  // namespace runner
