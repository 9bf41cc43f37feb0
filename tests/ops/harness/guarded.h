#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "ops/harness/input.h"
#include "runner/tensor.h"

namespace runner::test {

/// What fills unused memory. Each is a NaN in f32, f16 and bf16, so that using it shows; they
/// differ, so that copying one over another shows too.
enum class Poison : std::uint16_t { input = 0xFFC3, output = 0x7FA5, workspace = 0x7FB6 };

/// A tensor in an allocation of its own, with poison around it and in the gaps of its strides.
class GuardedTensor {
 public:
  /// With `guard_bytes` of 0 the allocation ends where the tensor does, for a sanitizer to watch.
  GuardedTensor(Device device, DType dtype, const Sizes& shape, const Layout& layout, Poison poison,
                std::size_t guard_bytes);

  [[nodiscard]] const Tensor& tensor() const { return tensor_; }
  /// What `reset` puts in the elements, instead of poison.
  void assign(const Array& values);
  void reset() const;

  /// Each of these says what is wrong, or returns nothing. They wait for the device.
  [[nodiscard]] std::string check_unchanged() const;
  [[nodiscard]] std::string check_guards() const;
  /// Reads the elements, and checks everything between and around them.
  [[nodiscard]] std::string read(Array& values) const;

 private:
  using Bytes = std::vector<std::byte>;

  [[nodiscard]] Bytes download() const;
  [[nodiscard]] Sizes places() const;
  [[nodiscard]] std::string first_change(const Bytes& now) const;

  Bytes initial_;
  std::size_t start_ = 0;
  std::shared_ptr<void> memory_;
  Tensor tensor_;
};

/// Empty unless an earlier fault has left the device unusable for the rest of the process.
std::string lasting_error(Device device);

}  // namespace runner::test
