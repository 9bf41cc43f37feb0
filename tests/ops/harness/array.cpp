#include "ops/harness/array.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

namespace runner::test {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// A floating type narrower than f32.
struct Format {
  int mantissa_bits;
  double least_normal;
  double greatest;
  std::uint32_t sign;
  std::uint32_t greatest_code;  ///< The next is infinity, if there is one, and the rest are NaN.
  bool has_infinity;

  static const Format& of(DType dtype) {
    static constexpr Format f16{10, 0x1p-14, 65504, 0x8000, 0x7BFF, true};
    static constexpr Format bf16{7, 0x1p-126, 0x1.FEp127, 0x8000, 0x7F7F, true};
    static constexpr Format f8{3, 0x1p-6, 448, 0x80, 0x7E, false};
    return dtype == DType::f16 ? f16 : dtype == DType::bf16 ? bf16 : f8;
  }

  [[nodiscard]] double round(double value) const {
    if (std::isnan(value)) return value;
    double size = std::min(std::abs(value), 2 * greatest);
    // Adding a number whose last bit is worth one step makes the hardware do the rounding.
    const auto exponent = std::bit_cast<std::uint64_t>(std::max(size, least_normal)) >> 52U;
    const auto big = std::bit_cast<double>((exponent + 52 - mantissa_bits) << 52U);
    size = (size + big) - big;
    if (size > greatest) size = has_infinity ? infinity : greatest;
    return std::copysign(size, value);
  }

  // Once scaled so that the least normal numbers agree, a code is the top of an f32's bits.
  [[nodiscard]] std::uint32_t encode(double value) const {
    if (std::isnan(value)) return sign - 1;
    value = round(value);
    const auto scaled = static_cast<float>(std::abs(value) * (0x1p-126 / least_normal));
    const std::uint32_t code = std::bit_cast<std::uint32_t>(scaled) >> (23 - mantissa_bits);
    return (std::signbit(value) ? sign : 0) | (std::isinf(value) ? greatest_code + 1 : code);
  }

  [[nodiscard]] double decode(std::uint32_t bits) const {
    const std::uint32_t code = bits & (sign - 1);
    double size = std::bit_cast<float>(code << (23 - mantissa_bits)) * (least_normal * 0x1p126);
    if (code > greatest_code) size = has_infinity && code == greatest_code + 1 ? infinity : NAN;
    return (bits & sign) != 0 ? -size : size;
  }
};

/// Calls `action` with a zero of the unsigned type that is as wide as `dtype`.
void with_bits(DType dtype, auto action) {
  if (size_of(dtype) == 1) action(std::uint8_t{});
  if (size_of(dtype) == 2) action(std::uint16_t{});
  if (size_of(dtype) == 4) action(std::uint32_t{});
  if (size_of(dtype) == 8) action(std::uint64_t{});
}

}  // namespace

Index count(const Sizes& shape) {
  Index product = 1;
  for (const Index size : shape) product *= size;
  return product;
}

Sizes dense_strides(const Sizes& shape) {
  Sizes strides(shape.size(), 1);
  for (Index axis = std::ssize(shape) - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * shape[axis];
  }
  return strides;
}

Sizes offsets(const Sizes& shape, const Sizes& strides, Index first) {
  Sizes places{first};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Sizes longer(places.size() * shape[axis]);
    Index* next = longer.data();
    const Index stride = strides[axis];
    for (const Index place : places) {
      for (Index i = 0, size = shape[axis]; i < size; ++i) *next++ = place + i * stride;
    }
    places = std::move(longer);
  }
  return places;
}

Sizes broadcast_shape(const Sizes& a, const Sizes& b) {
  if (a.size() < b.size()) return broadcast_shape(b, a);
  Sizes shape = a;
  for (std::size_t axis = 0; axis < b.size(); ++axis) {
    if (b[axis] != 1) shape[axis + a.size() - b.size()] = b[axis];
  }
  return shape;
}

double round_to(DType dtype, double value) {
  return dtype == DType::f32 ? static_cast<float>(value) : Format::of(dtype).round(value);
}

std::int64_t wrap_to(DType dtype, std::int64_t value) {
  if (dtype == DType::boolean) return value != 0 ? 1 : 0;
  if (dtype == DType::u8) return value & 0xFF;
  const int spare_bits = 64 - 8 * static_cast<int>(size_of(dtype));
  return (value << spare_bits) >> spare_bits;
}

Array::Array(DType type, Sizes sizes) : dtype(type), shape(std::move(sizes)) {
  if (is_floating(dtype)) {
    reals.resize(count(shape));
  } else {
    integers.resize(count(shape));
  }
}

void Array::set(Index i, double value) {
  if (is_floating(dtype)) {
    reals[i] = value;
  } else {
    integers[i] = wrap_to(dtype, static_cast<std::int64_t>(value));
  }
}

void Array::round() {
  for (double& value : reals) value = round_to(dtype, value);
}

Array Array::gather(const Sizes& places, Sizes sizes) const {
  Array result(dtype, std::move(sizes));
  for (std::size_t i = 0; i < result.reals.size(); ++i) result.reals[i] = reals[places[i]];
  for (std::size_t i = 0; i < result.integers.size(); ++i) result.integers[i] = integers[places[i]];
  return result;
}

Array Array::broadcast(const Sizes& sizes) const {
  if (sizes == shape) return *this;
  Sizes strides = dense_strides(shape);
  for (Index i = 0; i < rank(); ++i) {
    if (shape[i] == 1) strides[i] = 0;
  }
  strides.insert(strides.begin(), sizes.size() - shape.size(), 0);
  return gather(offsets(sizes, strides), sizes);
}

void Array::store(std::byte* memory, const Sizes& places) const {
  const Format& format = Format::of(dtype);
  with_bits(dtype, [&](auto bits) {
    for (std::size_t i = 0; i < places.size(); ++i) {
      if (dtype == DType::f32) {
        bits = std::bit_cast<std::uint32_t>(static_cast<float>(reals[i]));
      } else {
        bits = is_floating(dtype) ? format.encode(reals[i]) : integers[i];
      }
      std::memcpy(memory + places[i] * sizeof bits, &bits, sizeof bits);
    }
  });
}

void Array::load(const std::byte* memory, const Sizes& places) {
  const Format& format = Format::of(dtype);
  with_bits(dtype, [&](auto bits) {
    for (std::size_t i = 0; i < places.size(); ++i) {
      std::memcpy(&bits, memory + places[i] * sizeof bits, sizeof bits);
      if (dtype == DType::f32) {
        reals[i] = std::bit_cast<float>(static_cast<std::uint32_t>(bits));
      } else if (is_floating(dtype)) {
        reals[i] = format.decode(bits);
      } else {
        // A bool that is neither 0 nor 1 must show.
        integers[i] = wrap_to(dtype == DType::boolean ? DType::u8 : dtype, bits);
      }
    }
  });
}

}  // namespace runner::test
