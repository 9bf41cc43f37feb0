#pragma once

#include <cudnn.h>

#include <mutex>

#include "runner/device.h"

namespace runner::cudnn {

/// A cuDNN handle, which serves one thread at a time and only through a Scope.
class Handle {
 public:
  /// Holds the handle and points it at a stream, and puts the stream before back.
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

/// A context's handles. Building a plan is slow, so launches do not wait for that one.
struct Handles {
  Handle building;
  Handle launching;
};

}  // namespace runner::cudnn
