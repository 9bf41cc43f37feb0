#pragma once

#include <cmath>
#include <cstdint>

#include "runner/dtype.h"

// Reads and writes elements of any dtype on the host. Offsets and strides count elements.
namespace runner {

/// The nearest float, which beyond their range is an infinity. A plain cast is undefined there.
inline float narrow_to_float(double value) {
  return static_cast<float>(std::abs(value) >= 0x1.ffffffp127 ? value * HUGE_VAL : value);
}

/// `Number` is float or std::int64_t. Conversions follow the `cast` op.
template <class Number>
void load_elements(const void* data, DType dtype, std::int64_t offset, std::int64_t stride,
                   std::int64_t count, Number* values);

template <class Number>
void store_elements(void* data, DType dtype, std::int64_t offset, std::int64_t stride,
                    std::int64_t count, const Number* values);

template <class Number>
Number load_element(const void* data, DType dtype, std::int64_t offset) {
  Number value{};
  load_elements(data, dtype, offset, 1, 1, &value);
  return value;
}

template <class Number>
void store_element(void* data, DType dtype, std::int64_t offset, Number value) {
  store_elements(data, dtype, offset, 1, 1, &value);
}

}  // namespace runner
