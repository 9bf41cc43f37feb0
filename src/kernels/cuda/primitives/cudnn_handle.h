#pragma once

#include <cudnn.h>

#include <mutex>

#include "runner/device.h"

namespace runner::cudnn {

/// A cuDNN handle, which serves one thread at a time and only through a Scope.
class Handle {
 public:
  /// Locks the handle and sets its stream. The destructor restores the previous stream.
  class Scope {
   public:
    Scope(Handle& handle, Stream stream);
    Scope(Scope&& other) noexcept = default;
    Scope& operator=(Scope&&) = delete;
    ~Scope();

    [[nodiscard]] cudnnHandle_t get() const { return handle_; }

   private:
    std::unique_lock<std::mutex> lock_;
    cudnnHandle_t handle_;
    Stream previous_ = nullptr;
  };

  Handle();
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle();

 private:
  std::mutex mutex_;
  cudnnHandle_t handle_ = nullptr;
};

/// A context's cuDNN handles. Building a plan is slow, so launches have a separate handle.
struct Handles {
  Handle building;
  Handle launching;
};

}  // namespace runner::cudnn
