#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runner/export.h"
#include "runner/tensor.h"

namespace runner {

/// One entry of a TensorList. A bare descriptor serves for setup, which reads no memory.
class RUNNER_API NamedTensor {
 public:
  NamedTensor() = default;
  NamedTensor(Tensor value) : tensor(std::move(value)) {}
  NamedTensor(const TensorDesc& desc);
  NamedTensor(std::string key, Tensor value) : name(std::move(key)), tensor(std::move(value)) {}
  NamedTensor(std::string key, const TensorDesc& desc);

  std::string name;
  Tensor tensor;
};

/// Tensors in the graph's order, `{x, y}`, or by name, `{{"y", y}, {"x", x}}`.
/// A list of up to four does not allocate.
class RUNNER_API TensorList {
 public:
  TensorList() = default;
  TensorList(std::initializer_list<NamedTensor> entries);
  TensorList(const std::vector<Tensor>& tensors);
  TensorList(const TensorMap& tensors);

  void push_back(NamedTensor entry);
  [[nodiscard]] std::size_t size() const { return many_.empty() ? count_ : many_.size(); }
  [[nodiscard]] bool empty() const { return size() == 0; }
  [[nodiscard]] const NamedTensor* begin() const {
    return many_.empty() ? few_.data() : many_.data();
  }
  [[nodiscard]] const NamedTensor* end() const { return begin() + size(); }

  /// Both throw if there is no such entry.
  const Tensor& operator[](std::size_t index) const;
  [[nodiscard]] const Tensor& at(std::string_view name) const;

 private:
  std::array<NamedTensor, 4> few_;
  std::size_t count_ = 0;
  std::vector<NamedTensor> many_;
};

/// Memory for a plan's intermediates: at least `Plan::workspace_bytes()`, aligned to 256 bytes.
/// It holds nothing between executions, so plans that run one after another may share it.
struct RUNNER_API Workspace {
  static constexpr std::size_t alignment = 256;

  Workspace() = default;
  Workspace(void* address, std::size_t size, Device where);
  Workspace(Tensor tensor) : memory(std::move(tensor)) {}

  Tensor memory;
};

/// The caller's tensors for one execution.
struct Bindings {
  TensorList inputs{};
  TensorList states{};
  TensorList outputs{};
  Workspace workspace{};
};

}  // namespace runner
