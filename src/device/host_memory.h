#pragma once

#include <cstddef>
#include <memory>
#include <new>

#include "src/base/format.h"

namespace runner {

/// As cudaMalloc aligns, so that a plan may assume the same on both backends.
inline constexpr std::size_t allocation_alignment = 256;

inline std::shared_ptr<void> allocate_host(std::size_t bytes) {
  constexpr std::align_val_t alignment{allocation_alignment};
  void* data = ::operator new(bytes, alignment, std::nothrow);
  if (data == nullptr) fail(Code::memory, "cannot allocate {} bytes on the CPU", bytes);
  return {data, [](void* memory) { ::operator delete(memory, alignment); }};
}

}  // namespace runner
