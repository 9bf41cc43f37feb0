#pragma once

#include <cstddef>

#include "runner/kernel.h"

namespace runner {

/// An observer that the executor calls around each kernel node, while it enqueues them.
class Probe {
 public:
  virtual ~Probe() = default;
  virtual void before(std::size_t node, const Arguments& arguments, Stream stream) = 0;
  virtual void after(std::size_t node, const Arguments& arguments, Stream stream) = 0;
};

}  // namespace runner
