#pragma once

#include <cstddef>
#include <cstdint>

#include "runner/device.h"

namespace runner {

/// What the executor calls around each kernel node, while it enqueues them.
class Probe {
 public:
  virtual ~Probe() = default;
  [[nodiscard]] virtual bool allows_early_launch() const { return false; }
  /// See `Arguments::non_finite`.
  [[nodiscard]] virtual std::uint32_t* non_finite_mark(std::size_t /*node*/) const {
    return nullptr;
  }
  virtual void before(std::size_t node, Stream stream) = 0;
  virtual void after(std::size_t node, Stream stream) = 0;
};

}  // namespace runner
