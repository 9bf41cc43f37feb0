#include "runner/ops/quantized.h"

#include <algorithm>
#include <cmath>

#include "ops/reference/reference.h"

namespace runner::test {
namespace {

Sizes with_last(Sizes shape, Index size) {
  shape.back() = size;
  return shape;
}

/// The op is defined in f32, since a value's step depends on how each quotient rounds.
double in_f32(double value) { return round_to(DType::f32, value); }

Results quantize(const Op& op, const Operands& operands) {
  const auto [format, group_size] = op.as<ops::Quantize>();
  const Array& x = *operands[0];
  const Index size = group_size.value_or(x.shape.back());
  const Sizes groups = with_last(x.shape, group_size ? x.shape.back() / size : 1);
  const bool int4 = format == "int4";
  Array values(int4               ? DType::u8
               : format == "int8" ? DType::i8
                                  : DType::f8e4m3,
               with_last(x.shape, x.shape.back() / (int4 ? 2 : 1)));
  Array scales(format == "fp8" ? DType::f32 : x.dtype, groups);
  Array zero_points(DType::u8, groups);
  for (Index group = 0; group < scales.size(); ++group) {
    double low = 0;
    double high = 0;
    for (Index i = group * size; i < (group + 1) * size; ++i) {
      low = std::min(low, x[i]);
      high = std::isnan(x[i]) ? x[i] : std::max(high, x[i]);
    }
    const double exact =
        int4 ? in_f32(high - low) / 15 : std::max(high, -low) / (format == "int8" ? 127 : 448);
    const double scale = scales.reals[group] = round_to(scales.dtype, in_f32(exact));
    const auto ratio = [&](double value) {
      return scale > 0 && std::isfinite(scale) ? in_f32(value / scale) : 0;
    };
    const double zero = std::min(std::nearbyint(ratio(-low)), 15.);
    zero_points.set(group, zero);
    for (Index i = group * size; i < (group + 1) * size; ++i) {
      const double steps = std::nearbyint(ratio(x[i]));
      if (int4) {
        values.integers[i / 2] += static_cast<Index>(std::clamp(steps + zero, 0., 15.))
                                  << i % 2 * 4;
      } else {
        values.set(i, format == "int8" ? std::clamp(steps, -127., 127.) : ratio(x[i]));
      }
    }
  }
  values.round();
  Results results{values, scales};
  if (int4) results.push_back(zero_points);
  return results;
}

Results dequantize(const Op& /*op*/, const Operands& operands) {
  const Array& values = *operands[0];
  const Array& scales = *operands[1];
  const Array* zero_points = optional_operand(operands, 2);
  const bool int4 = values.dtype == DType::u8;
  Array y(scales.dtype, with_last(values.shape, values.shape.back() * (int4 ? 2 : 1)));
  for (Index i = 0; i < y.size(); ++i) {
    const Index group = i / (y.size() / scales.size());
    const Index zero = zero_points != nullptr ? zero_points->integers[group] % 16 : 8;
    const double value =
        int4 ? static_cast<double>((values.integers[i / 2] >> i % 2 * 4) % 16 - zero) : values[i];
    y.reals[i] = value * scales[group];
  }
  return only(std::move(y));
}

Results scaled_linear(const Op& op, const Operands& operands) {
  const Array& x = *operands[0];
  const Array& weight = *operands[1];
  const Array* bias = optional_operand(operands, 4);
  const Index out = weight.shape[0];
  const Index in = weight.shape[1];
  Array y(op.as<ops::ScaledLinear>().dtype, with_last(x.shape, out));
  for (Index i = 0; i < y.size(); ++i) {
    y.reals[i] = dot(x.reals.data() + i / out * in, weight.reals.data() + i % out * in, in) *
                 (*operands[2])[i / out] * (*operands[3])[i % out];
    if (bias != nullptr) y.reals[i] += (*bias)[i % out];
  }
  return only(std::move(y));
}

}  // namespace

References quantised_references() {
  return {{"quantize", {quantize, true}},
          {"dequantize", {dequantize}},
          {"scaled_linear", {scaled_linear}}};
}

}  // namespace runner::test
