#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runner/device.h"
#include "runner/dtype.h"
#include "runner/export.h"
#include "runner/shape.h"

namespace runner {

/// The C++ types in which values enter and leave a tensor.
template <class T>
concept HostValue = std::same_as<T, float> || std::same_as<T, std::int32_t> ||
                    std::same_as<T, std::int64_t> || std::same_as<T, std::uint8_t>;

template <HostValue T>
inline constexpr DType dtype_of = std::same_as<T, float>          ? DType::f32
                                  : std::same_as<T, std::int32_t> ? DType::i32
                                  : std::same_as<T, std::int64_t> ? DType::i64
                                                                  : DType::u8;

/// A descriptor, an address and a device. Copies share the memory.
class RUNNER_API Tensor {
 public:
  Tensor() = default;

  /// Wraps the caller's memory without allocating. `owner`, if given, lives as long as any copy.
  static Tensor borrow(void* data, const TensorDesc& desc, Device device,
                       std::shared_ptr<void> owner = nullptr);
  /// New, uninitialised memory on the CPU. A Context allocates on its own device.
  static Tensor host(DType dtype, const Shape& shape);
  /// A CPU tensor that holds a copy of `values`.
  template <HostValue T>
  static Tensor from(const Shape& shape, const std::vector<T>& values) {
    return from_bytes(dtype_of<T>, shape, std::as_bytes(std::span(values)));
  }
  static Tensor from_bytes(DType dtype, const Shape& shape, std::span<const std::byte> bytes);

  [[nodiscard]] const TensorDesc& desc() const { return desc_; }
  [[nodiscard]] DType dtype() const { return desc_.dtype; }
  [[nodiscard]] const Shape& shape() const { return desc_.shape; }
  [[nodiscard]] const Strides& strides() const { return desc_.strides; }
  [[nodiscard]] std::int64_t numel() const { return desc_.numel(); }
  [[nodiscard]] std::size_t bytes() const { return desc_.bytes(); }
  [[nodiscard]] void* data() const { return data_; }
  [[nodiscard]] Device device() const { return device_; }
  /// What keeps the memory alive; null if it is merely borrowed.
  [[nodiscard]] const std::shared_ptr<void>& owner() const { return owner_; }

  /// The same memory under another descriptor, from `byte_offset` on. It must lie within this one.
  [[nodiscard]] Tensor view(const TensorDesc& desc, std::size_t byte_offset = 0) const;

  /// The values as a contiguous CPU tensor, which is this one if it already is such a tensor.
  /// It does not wait for streams other than the default one.
  [[nodiscard]] Tensor cpu() const { return cpu(dtype()); }
  [[nodiscard]] Tensor cpu(DType dtype) const;

  /// The values in row-major order, converted to T.
  template <HostValue T>
  [[nodiscard]] std::vector<T> to_vector() const {
    const Tensor values = cpu(dtype_of<T>);
    const T* first = static_cast<const T*>(values.data());
    return std::vector<T>(first, first + values.numel());
  }

 private:
  friend class NamedTensor;

  TensorDesc desc_{DType::f32, {0}};
  void* data_ = nullptr;
  Device device_;
  std::shared_ptr<void> owner_;
};

using TensorMap = std::map<std::string, Tensor, std::less<>>;

/// Copies between contiguous tensors of one dtype and shape, on any devices, in stream order.
/// A CPU `from` may be reused at once, and a CPU `to` is filled on return.
RUNNER_API void copy(const Tensor& to, const Tensor& from, Stream stream = nullptr);

struct RandomOptions {
  float mean = 0;  ///< Floating types are normally distributed.
  float deviation = 1;
  std::int64_t low = 1;  ///< Integers are uniform over [low, high).
  std::int64_t high = 100;
};

/// Fills a contiguous tensor and waits. The values depend on the seed and on the kind of device,
/// not on the number of threads.
RUNNER_API void random_fill(const Tensor& tensor, std::uint64_t seed,
                            const RandomOptions& options = {});

/// ‖actual − expected‖ / ‖expected‖ in double precision. Equal infinities count as agreement; any
/// NaN, or a difference from an `expected` of all zeros, gives infinity.
RUNNER_API double relative_error(const Tensor& actual, const Tensor& expected);

}  // namespace runner
