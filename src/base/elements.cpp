#include "src/base/elements.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

namespace runner {
namespace {

/// A narrow binary floating-point format. E4M3 has no infinity, and saturates instead.
template <class Bits, int exponent_bits, int fraction_bits, bool has_infinity>
struct Narrow {
  static constexpr int bias = (1 << (exponent_bits - 1)) - 1;
  static constexpr int dropped = 23 - fraction_bits;
  static constexpr int sign_shift = 31 - exponent_bits - fraction_bits;
  static constexpr std::uint32_t nan = (1U << (exponent_bits + fraction_bits)) - 1;
  static constexpr std::uint32_t infinity = nan >> fraction_bits << fraction_bits;
  static constexpr std::uint32_t rebias = static_cast<std::uint32_t>(127 - bias) << 23U;
  /// The float whose last place is worth this format's least subnormal.
  static constexpr std::uint32_t subnormal_unit = rebias + ((dropped + 1U) << 23U);

  Bits bits;

  explicit operator float() const {
    const std::uint32_t sign = (std::uint32_t{bits} & (nan + 1)) << sign_shift;
    const std::uint32_t magnitude = bits & nan;
    std::uint32_t wide = (magnitude << dropped) + rebias;
    if constexpr (rebias != 0) {
      const float subnormal =
          std::bit_cast<float>(subnormal_unit + magnitude) - std::bit_cast<float>(subnormal_unit);
      if (magnitude < (1U << fraction_bits)) wide = std::bit_cast<std::uint32_t>(subnormal);
      if (magnitude >= (has_infinity ? infinity : nan)) wide = (magnitude << dropped) | 0x7f800000U;
    }
    return std::bit_cast<float>(sign | wide);
  }

  static Narrow from(float value) {
    const auto all = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t wide = all & 0x7fffffffU;
    std::uint32_t magnitude = 0;
    if (std::isnan(value)) {
      magnitude = nan;
    } else if (rebias != 0 && wide < rebias + (1U << 23U)) {
      const float shifted = std::abs(value) + std::bit_cast<float>(subnormal_unit);
      magnitude = std::bit_cast<std::uint32_t>(shifted) - subnormal_unit;
    } else {
      const std::uint32_t to_nearest_even = (1U << (dropped - 1)) - 1 + ((wide >> dropped) & 1U);
      magnitude =
          std::min((wide - rebias + to_nearest_even) >> dropped, has_infinity ? infinity : nan - 1);
    }
    return {static_cast<Bits>(((all & 0x80000000U) >> sign_shift) | magnitude)};
  }
};

/// Any byte but zero is true, which a C++ bool would not allow.
struct Boolean {
  std::uint8_t byte;
};

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<From, Boolean>) {
    return value.byte != 0 ? 1 : 0;
  } else if constexpr (std::is_same_v<To, Boolean>) {
    return {static_cast<std::uint8_t>(value != 0)};
  } else if constexpr (std::is_class_v<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_class_v<To>) {
    return To::from(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<std::int64_t>;
    if (std::isnan(value)) return 0;
    if (std::abs(value) < 0x1p63F) return static_cast<To>(static_cast<std::int64_t>(value));
    return static_cast<To>(value > 0 ? Limits::max() : Limits::min());
  } else {
    return static_cast<To>(value);
  }
}

template <class Visitor>
void with_element_type(DType dtype, const Visitor& visit) {
  switch (dtype) {
    case DType::f32:
      return visit(float{});
    case DType::f16:
      return visit(Narrow<std::uint16_t, 5, 10, true>{});
    case DType::bf16:
      return visit(Narrow<std::uint16_t, 8, 7, true>{});
    case DType::f8e4m3:
      return visit(Narrow<std::uint8_t, 4, 3, false>{});
    case DType::i8:
      return visit(std::int8_t{});
    case DType::u8:
      return visit(std::uint8_t{});
    case DType::i32:
      return visit(std::int32_t{});
    case DType::i64:
      return visit(std::int64_t{});
    case DType::boolean:
      return visit(Boolean{});
  }
}

}  // namespace

// memcpy, because a tensor in a mapped file need not be aligned even to its element size.
template <class Number>
void load_elements(const void* data, DType dtype, std::int64_t offset, std::int64_t stride,
                   std::int64_t count, Number* values) {
  with_element_type(dtype, [&]<class T>(T element) {
    const auto* bytes = static_cast<const char*>(data);
    for (std::int64_t i = 0; i < count; ++i) {
      std::memcpy(&element, bytes + (offset + i * stride) * sizeof(T), sizeof(T));
      values[i] = convert<Number>(element);
    }
  });
}

template <class Number>
void store_elements(void* data, DType dtype, std::int64_t offset, std::int64_t stride,
                    std::int64_t count, const Number* values) {
  with_element_type(dtype, [&]<class T>(T element) {
    auto* bytes = static_cast<char*>(data);
    for (std::int64_t i = 0; i < count; ++i) {
      element = convert<T>(values[i]);
      std::memcpy(bytes + (offset + i * stride) * sizeof(T), &element, sizeof(T));
    }
  });
}

using std::int64_t;
template void load_elements(const void*, DType, int64_t, int64_t, int64_t, float*);
template void load_elements(const void*, DType, int64_t, int64_t, int64_t, int64_t*);
template void store_elements(void*, DType, int64_t, int64_t, int64_t, const float*);
template void store_elements(void*, DType, int64_t, int64_t, int64_t, const int64_t*);

}  // namespace runner
