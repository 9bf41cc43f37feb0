#pragma once

#include <memory>
#include <utility>

#include "runner/tensor.h"

// The mark is the type of the owner's deleter, so every copy and view of a tensor carries it.
namespace runner {

struct ReadOnlyOwner {
  void operator()(void* /*unused*/) { owner.reset(); }
  std::shared_ptr<void> owner;
};

inline std::shared_ptr<void> mark_read_only(std::shared_ptr<void> owner) {
  void* address = owner.get();
  return {address, ReadOnlyOwner{std::move(owner)}};
}

inline bool is_read_only(const Tensor& tensor) {
  return std::get_deleter<ReadOnlyOwner>(tensor.owner()) != nullptr;
}

}  // namespace runner
