#pragma once

#include <bit>
#include <cstdint>

#include "src/base/arithmetic.h"

namespace runner::cuda {

/// Division by a run-time constant as a multiply and a shift: two instructions instead of twenty.
/// The divisor is positive, and dividends are below 2^31.
class Divisor {
 public:
  /// An infinite divisor: every quotient is 0.
  Divisor() = default;
  explicit Divisor(std::int64_t value)
      : value_(static_cast<int>(value)),
        shift_(31 + std::bit_width(static_cast<unsigned>(value - 1))),
        multiplier_(
            static_cast<unsigned>(divide_up<std::uint64_t>(std::uint64_t{1} << shift_, value))) {}

  __host__ __device__ operator int() const { return value_; }
  [[nodiscard]] __device__ int divide(int number) const {
    return static_cast<int>(std::uint64_t{static_cast<unsigned>(number)} * multiplier_ >> shift_);
  }
  [[nodiscard]] __device__ int remainder(int number) const {
    return number - divide(number) * value_;
  }

 private:
  int value_ = 0;
  unsigned shift_ = 0;
  unsigned multiplier_ = 0;
};

}  // namespace runner::cuda
