#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "runner/device.h"
#include "runner/fault.h"
#include "src/base/fork.h"

namespace runner {

/// Hands out executions' fault records. They lie in host memory that kernels can write, so a
/// launch needs no memset and a check no copy. Records outlive their executions, whose work may
/// still be in flight.
class FaultPool {
 public:
  explicit FaultPool(Device device) : device_(device) {}

  FaultSink take();
  void give_back(const FaultSink& sink) noexcept;

 private:
  void grow();

  Device device_;
  Mutex mutex_;
  std::vector<std::shared_ptr<void>> pages_;
  std::vector<FaultSink> free_;
};

}  // namespace runner
