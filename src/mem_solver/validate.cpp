// Shares no code with the solver, so that one mistake cannot hide in both.

#include <algorithm>
#include <map>
#include <memory_resource>

#include "runner/mem_solver.h"
#include "src/base/format.h"

namespace runner::mem {
namespace {

using Complaint = std::optional<std::string>;

Complaint check_alone(std::size_t i, const Buffer& buffer, Bytes offset, Bytes height,
                      Bytes alignment) {
  if (buffer.upper <= buffer.lower) {
    return text("buffer {}: upper {} must be greater than lower {}", i, buffer.upper, buffer.lower);
  }
  if (buffer.size < 0) return text("buffer {}: size {} is negative", i, buffer.size);
  if (offset < 0) return text("buffer {}: offset {} is negative", i, offset);
  if (offset % alignment != 0) {
    return text("buffer {}: offset {} is not a multiple of {}", i, offset, alignment);
  }
  if (offset > height || buffer.size > height - offset) {
    return text("buffer {}: {} bytes at offset {} end beyond the height {}", i, buffer.size, offset,
                height);
  }
  return std::nullopt;
}

/// Goes through the buffers by birth and remembers the latest owners of the address space. Each
/// owner that a new buffer meets must be dead, and is then forgotten, so it is met only once.
Complaint check_overlaps(std::span<const Buffer> buffers, std::span<const Bytes> offsets) {
  std::vector<std::size_t> births;
  births.reserve(buffers.size());
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (buffers[i].size > 0) births.push_back(i);
  }
  const auto birth = [&](std::size_t i) { return buffers[i].lower; };
  if (!std::ranges::is_sorted(births, {}, birth)) std::ranges::stable_sort(births, {}, birth);

  std::pmr::monotonic_buffer_resource nodes;
  std::pmr::map<Bytes, std::size_t> owner_by_end(&nodes);
  for (std::size_t i : births) {
    const Bytes end = offsets[i] + buffers[i].size;
    auto owner = owner_by_end.upper_bound(offsets[i]);
    while (owner != owner_by_end.end() && offsets[owner->second] < end) {
      const auto [other_end, other] = *owner;
      if (buffers[other].upper > buffers[i].lower) {
        return text("buffers {} at [{}, {}) and {} at [{}, {}) overlap at time {}", other,
                    offsets[other], other_end, i, offsets[i], end, buffers[i].lower);
      }
      owner = owner_by_end.erase(owner);
    }
    owner_by_end.emplace_hint(owner, end, i);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> validate(std::span<const Buffer> buffers, const Solution& solution,
                                    Bytes alignment) {
  if (alignment < 1) return text("alignment {} must be at least 1", alignment);
  if (solution.offsets.size() != buffers.size()) {
    return text("there are {} offsets for {} buffers", solution.offsets.size(), buffers.size());
  }
  if (solution.height < 0) return text("height {} is negative", solution.height);
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    auto complaint = check_alone(i, buffers[i], solution.offsets[i], solution.height, alignment);
    if (complaint) return complaint;
  }
  return check_overlaps(buffers, solution.offsets);
}

}  // namespace runner::mem
