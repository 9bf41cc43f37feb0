#pragma once

#include <cstdint>
#include <map>

#include "runner/context.h"

namespace runner {

/// Memory for one run at a time. A block is free again once no tensor refers to it, even if work on
/// it is still queued, so all work must go to one stream. Equal runs get equal addresses, and so
/// replay their CUDA graphs.
class TensorPool {
 public:
  explicit TensorPool(Context context) : context_(std::move(context)) {}

  Tensor take(const TensorDesc& desc);
  Tensor take_bytes(std::size_t bytes) {
    return take({DType::u8, {static_cast<std::int64_t>(bytes)}});
  }

  /// Frees the blocks that the last few runs have not used. No work may be queued on any.
  void end_run();

 private:
  struct Block {
    Tensor memory;
    std::uint64_t last_run = 0;
  };

  Context context_;
  std::multimap<std::size_t, Block> blocks_;  ///< By size.
  std::uint64_t run_ = 0;
};

}  // namespace runner
