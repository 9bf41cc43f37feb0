#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "runner/context.h"
#include "runner/plan.h"

namespace runner::models {

/// Tensors that lie in one buffer of the host, so that one copy moves them all. They start as
/// zeros.
class PackedTensors {
 public:
  explicit PackedTensors(std::vector<NamedDesc> descs);

  [[nodiscard]] const Tensor& bytes() const { return host_; }
  /// The same tensors in a copy of the bytes.
  [[nodiscard]] TensorList within(const Tensor& buffer) const;
  /// Empty if there is no tensor of this name.
  template <class T>
  [[nodiscard]] std::span<T> values(std::string_view name) const {
    for (std::size_t i = 0; i < descs_.size(); ++i) {
      if (descs_[i].name != name) continue;
      return {reinterpret_cast<T*>(static_cast<std::byte*>(host_.data()) + offsets_[i]),
              descs_[i].bytes() / sizeof(T)};
    }
    return {};
  }

 private:
  std::vector<NamedDesc> descs_;
  std::vector<std::size_t> offsets_;
  Tensor host_;
};

/// Device memory that keeps its address until it is too small, so that CUDA graphs stay valid.
class GrowingBuffer {
 public:
  /// Its first bytes. Before it grows, which loses its contents, it waits for the stream.
  Tensor take(const Context& context, std::size_t bytes, Stream stream);

 private:
  Tensor memory_;
};

}  // namespace runner::models
