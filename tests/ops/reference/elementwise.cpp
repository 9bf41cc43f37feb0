#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "ops/reference/reference.h"
#include "runner/ops.h"

namespace runner::test {
namespace {

/// Bool, then integers, then floating types.
int category(DType dtype) { return is_floating(dtype) ? 2 : dtype == DType::boolean ? 0 : 1; }

/// Numbers, then tensors of rank 0, then other tensors.
int standing(const Array& array) { return array.is_number ? 0 : array.rank() == 0 ? 1 : 2; }

DType result_type(const Array& a, const Array& b) {
  if (category(a.dtype) != category(b.dtype)) {
    return category(a.dtype) > category(b.dtype) ? a.dtype : b.dtype;
  }
  if (standing(a) != standing(b)) return standing(a) > standing(b) ? a.dtype : b.dtype;
  if (a.dtype == b.dtype) return a.dtype;
  if (is_floating(a.dtype)) return DType::f32;
  return size_of(a.dtype) > size_of(b.dtype) ? a.dtype : b.dtype;
}

std::int64_t truncate(double value) {
  if (std::isnan(value)) return 0;
  if (value >= 0x1p63) return std::numeric_limits<std::int64_t>::max();
  return static_cast<std::int64_t>(std::max(value, -0x1p63));
}

Array cast(const Array& x, DType dtype) {
  Array y(dtype, x.shape);
  for (Index i = 0; i < y.size(); ++i) {
    if (is_floating(dtype)) {
      y.reals[i] = round_to(dtype, x[i]);
    } else if (dtype == DType::boolean) {
      y.integers[i] = x[i] != 0 ? 1 : 0;
    } else {
      y.integers[i] = wrap_to(dtype, is_floating(x.dtype) ? truncate(x[i]) : x.integers[i]);
    }
  }
  return y;
}

using RealRule = double (*)(double a, double b, double alpha);
using IntegerRule = std::int64_t (*)(std::int64_t a, std::int64_t b, std::int64_t alpha);

/// Without an integer rule, integers give f32. A unary op sees its operand twice.
Reference pointwise(RealRule real, IntegerRule integer = nullptr, bool exact = false) {
  const auto compute = [=](const Op& op, const Operands& operands) {
    DType dtype = result_type(*operands.front(), *operands.back());
    if (integer == nullptr && !is_floating(dtype)) dtype = DType::f32;
    Array y(dtype, broadcast_shape(operands.front()->shape, operands.back()->shape));
    const Array a = operands.front()->broadcast(y.shape);
    const Array b = operands.back()->broadcast(y.shape);
    const double alpha = op.as<ops::Add>().alpha;
    for (Index i = 0; i < y.size(); ++i) {
      if (is_floating(dtype)) {
        y.reals[i] = real(a[i], b[i], alpha);
      } else {
        y.integers[i] = wrap_to(dtype, integer(a.integers[i], b.integers[i], truncate(alpha)));
      }
    }
    return only(std::move(y));
  };
  return {compute, exact};
}

/// a + b × c, modulo 2⁶⁴.
std::int64_t multiply_add(std::uint64_t a, std::uint64_t b, std::uint64_t c) { return a + b * c; }

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double gelu_erf(double x, double /*b*/, double /*alpha*/) {
  return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
}

double gelu_tanh(double x, double /*b*/, double /*alpha*/) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

Results gelu(const Op& op, const Operands& operands) {
  const bool is_tanh = op.as<ops::Gelu>().approximate == "tanh";
  return pointwise(is_tanh ? gelu_tanh : gelu_erf).compute(op, operands);
}

/// On operands that are first brought to their common type.
Reference comparison(bool (*holds)(long double a, long double b)) {
  const auto compute = [=](const Op& op, const Operands& x) {
    const DType dtype = result_type(*x.front(), *x.back());
    const bool rounds = is_floating(dtype) && !op.name.starts_with("logical");
    Array y(DType::boolean, broadcast_shape(x.front()->shape, x.back()->shape));
    const auto value = [&](const Array& array, Index i) -> long double {
      if (rounds) return round_to(dtype, array[i]);
      return is_floating(array.dtype) ? array[i] : static_cast<long double>(array.integers[i]);
    };
    const Array a = x.front()->broadcast(y.shape);
    const Array b = x.back()->broadcast(y.shape);
    for (Index i = 0; i < y.size(); ++i) y.integers[i] = holds(value(a, i), value(b, i)) ? 1 : 0;
    return only(std::move(y));
  };
  return {compute, true};
}

std::int64_t integer_power(std::int64_t a, std::int64_t b, std::int64_t /*alpha*/) {
  if (b < 0) return std::abs(a) == 1 ? static_cast<std::int64_t>(std::pow(a, b)) : 0;
  std::int64_t result = 1;
  for (std::int64_t i = 0; i < b; ++i) result = multiply_add(0, result, a);
  return result;
}

Results where(const Op& /*op*/, const Operands& x) {
  const DType dtype = result_type(*x[1], *x[2]);
  const Sizes shape = broadcast_shape(x[0]->shape, broadcast_shape(x[1]->shape, x[2]->shape));
  const Array condition = x[0]->broadcast(shape);
  const Array other = cast(x[2]->broadcast(shape), dtype);
  Array y = cast(x[1]->broadcast(shape), dtype);
  for (Index i = 0; i < y.size(); ++i) {
    if (condition[i] == 0) y.take(i, other, i);
  }
  return only(std::move(y));
}

Results clamp(const Op& op, const Operands& x) {
  Array y = *x[0];
  for (const std::size_t i : {1, 2}) {
    if (optional_operand(x, i) == nullptr) continue;
    y = reference_for(i == 1 ? "maximum" : "minimum").compute(op, {&y, x[i]})[0];
  }
  return only(std::move(y));
}

/// A quotient that is an integer, and what it leaves.
template <class Number>
struct Divided {
  Number quotient;
  Number rest;
};

Divided<std::int64_t> truncated(std::int64_t a, std::int64_t b) {
  if (b == 0) return {0, 0};
  if (b == -1) return {multiply_add(0, a, -1), 0};
  return {a / b, a % b};
}

Divided<double> truncated(double a, double b) {
  const double rest = std::fmod(a, b);
  return {b == 0 ? a / b : std::nearbyint((a - rest) / b), rest};
}

template <class Number>
Divided<Number> floored(Number a, Number b) {
  const auto [quotient, rest] = truncated(a, b);
  const bool signs_differ = (rest < 0 && b > 0) || (rest > 0 && b < 0);
  return signs_differ ? Divided<Number>{quotient - 1, rest + b} : Divided<Number>{quotient, rest};
}

void add_divisions(References& all) {
  const auto floor_divide = [](auto a, auto b, auto) { return floored(a, b).quotient; };
  const auto remainder = [](auto a, auto b, auto) { return floored(a, b).rest; };
  const auto fmod = [](auto a, auto b, auto) { return truncated(a, b).rest; };
  all["floor_divide"] = pointwise(floor_divide, floor_divide, true);
  all["remainder"] = pointwise(remainder, remainder, true);
  all["fmod"] = pointwise(fmod, fmod, true);
  all["trunc_divide"] =
      pointwise([](auto a, auto b, auto) { return std::trunc(round_to(DType::f32, a / b)); },
                [](auto a, auto b, auto) { return truncated(a, b).quotient; }, true);
}

double inverse_erf(double y, double /*b*/, double /*alpha*/) {
  if (!(std::abs(y) < 1)) return std::abs(y) == 1 ? y * HUGE_VAL : NAN;
  double low = 0;
  double high = y == 0 ? 0 : 6;
  for (int step = 0; step < 100; ++step)
    (std::erf((low + high) / 2) < std::abs(y) ? low : high) = (low + high) / 2;
  return std::copysign(high, y);
}

/// As a central difference.
double digamma(double x, double /*b*/, double /*alpha*/) {
  if (x == 0) return -1 / x;
  if (x == HUGE_VAL) return x;
  if (x < 0 && x == std::floor(x)) return NAN;
  const long double step = 1e-5L * (x < 0 ? std::abs(x - std::round(x)) : x);
  int sign = 0;
  return static_cast<double>((lgammal_r(x + step, &sign) - lgammal_r(x - step, &sign)) / step / 2);
}

void add_special_functions(References& all) {
  all["asin"] = pointwise([](auto a, auto, auto) { return std::asin(a); });
  all["acos"] = pointwise([](auto a, auto, auto) { return std::acos(a); });
  all["asinh"] = pointwise([](auto a, auto, auto) { return std::asinh(a); });
  all["acosh"] = pointwise([](auto a, auto, auto) { return std::acosh(a); });
  all["erfc"] = pointwise([](auto a, auto, auto) { return std::erfc(a); });
  all["erfinv"] = pointwise(inverse_erf);
  all["lgamma"] = pointwise([](auto a, auto, auto) {
    int sign = 0;
    return lgamma_r(a, &sign);
  });
  all["digamma"] = pointwise(digamma);
  all["atan2"] = pointwise([](auto a, auto b, auto) { return std::atan2(a, b); });
  all["hypot"] = pointwise([](auto a, auto b, auto) { return std::hypot(a, b); });
  all["copysign"] = pointwise([](auto a, auto b, auto) { return std::copysign(a, b); });
}

Results bitcast(const Op& op, const Operands& x) {
  Array y(op.as<ops::Bitcast>().dtype.value(), x[0]->shape);
  const Sizes places = offsets(y.shape, dense_strides(y.shape));
  std::vector<std::byte> bytes(y.size() * size_of(y.dtype));
  x[0]->store(bytes.data(), places);
  y.load(bytes.data(), places);
  return only(std::move(y));
}

void add_bitwise_ops(References& all) {
  using Bits = std::uint64_t;
  const auto of = [](IntegerRule rule) { return pointwise(nullptr, rule, true); };
  all["bitwise_and"] = of([](Index a, Index b, Index) -> Index { return Bits(a) & Bits(b); });
  all["bitwise_or"] = of([](Index a, Index b, Index) -> Index { return Bits(a) | Bits(b); });
  all["bitwise_xor"] = of([](Index a, Index b, Index) -> Index { return Bits(a) ^ Bits(b); });
  all["bitwise_left_shift"] = of([](Index a, Index b, Index) {
    for (Index i = 0; i < (b < 0 || b > 64 ? 64 : b); ++i) a = multiply_add(0, a, 2);
    return a;
  });
  all["bitwise_right_shift"] = of([](Index a, Index b, Index) {
    for (Index i = 0; i < (b < 0 || b > 64 ? 64 : b); ++i) a = floored<Index>(a, 2).quotient;
    return a;
  });
  all["bitcast"] = {bitcast, true};
}

void add_mathematics(References& all) {
  const auto same = [](auto a, auto, auto) { return a; };
  const auto sign = [](auto a, auto, auto) { return static_cast<decltype(a)>((a > 0) - (a < 0)); };
  all["abs"] =
      pointwise([](auto a, auto, auto) { return std::abs(a); },
                [](auto a, auto, auto) { return multiply_add(0, a, a < 0 ? -1 : 1); }, true);
  all["sign"] = pointwise(sign, sign, true);
  all["floor"] = pointwise([](auto a, auto, auto) { return std::floor(a); }, same, true);
  all["ceil"] = pointwise([](auto a, auto, auto) { return std::ceil(a); }, same, true);
  all["trunc"] = pointwise([](auto a, auto, auto) { return std::trunc(a); }, same, true);
  all["round"] = pointwise([](auto a, auto, auto) { return std::nearbyint(a); }, same, true);
  all["exp"] = pointwise([](auto a, auto, auto) { return std::exp(a); });
  all["log"] = pointwise([](auto a, auto, auto) { return std::log(a); });
  all["sqrt"] = pointwise([](auto a, auto, auto) { return std::sqrt(a); });
  all["rsqrt"] = pointwise([](auto a, auto, auto) { return 1 / std::sqrt(a); });
  all["reciprocal"] = pointwise([](auto a, auto, auto) { return 1 / a; });
  all["sin"] = pointwise([](auto a, auto, auto) { return std::sin(a); });
  all["cos"] = pointwise([](auto a, auto, auto) { return std::cos(a); });
  all["erf"] = pointwise([](auto a, auto, auto) { return std::erf(a); });
  all["exp2"] = pointwise([](auto a, auto, auto) { return std::exp2(a); });
  all["expm1"] = pointwise([](auto a, auto, auto) { return std::expm1(a); });
  all["log2"] = pointwise([](auto a, auto, auto) { return std::log2(a); });
  all["log10"] = pointwise([](auto a, auto, auto) { return std::log10(a); });
  all["log1p"] = pointwise([](auto a, auto, auto) { return std::log1p(a); });
  all["tan"] = pointwise([](auto a, auto, auto) { return std::tan(a); });
  all["sinh"] = pointwise([](auto a, auto, auto) { return std::sinh(a); });
  all["cosh"] = pointwise([](auto a, auto, auto) { return std::cosh(a); });
  all["atanh"] = pointwise([](auto a, auto, auto) { return std::atanh(a); });
  all["atan"] = pointwise([](auto a, auto, auto) { return std::atan(a); });
  all["pow"] = pointwise([](auto a, auto b, auto) { return std::pow(a, b); }, integer_power);
  all["eq"] = comparison([](auto a, auto b) { return a == b; });
  all["ne"] = comparison([](auto a, auto b) { return a != b; });
  all["lt"] = comparison([](auto a, auto b) { return a < b; });
  all["le"] = comparison([](auto a, auto b) { return a <= b; });
  all["gt"] = comparison([](auto a, auto b) { return a > b; });
  all["ge"] = comparison([](auto a, auto b) { return a >= b; });
  all["logical_and"] = comparison([](auto a, auto b) { return a != 0 && b != 0; });
  all["logical_or"] = comparison([](auto a, auto b) { return a != 0 || b != 0; });
  all["logical_not"] = comparison([](auto a, auto) { return a == 0; });
  all["assert"] = comparison([](auto a, auto) { return a != 0; });
  all["where"] = {where, true};
  all["clamp"] = {clamp, true};
  all["fill"] = all.at("copy_");
}

}  // namespace

References elementwise_references() {
  const auto maximum = [](auto a, auto b, auto) { return std::isnan(b) ? b : std::max(a, b); };
  const auto minimum = [](auto a, auto b, auto) { return std::isnan(b) ? b : std::min(a, b); };
  const auto relu = [](auto a, auto, auto) { return a < 0 ? 0 : a; };
  References all;
  all["add"] = pointwise([](auto a, auto b, auto alpha) { return a + alpha * b; },
                         [](auto a, auto b, auto alpha) { return multiply_add(a, b, alpha); });
  all["sub"] = pointwise([](auto a, auto b, auto alpha) { return a - alpha * b; },
                         [](auto a, auto b, auto alpha) { return multiply_add(a, b, -alpha); });
  all["mul"] = pointwise([](auto a, auto b, auto) { return a * b; },
                         [](auto a, auto b, auto) { return multiply_add(0, a, b); });
  all["div"] = pointwise([](auto a, auto b, auto) { return a / b; });
  all["maximum"] = pointwise(maximum, maximum, true);
  all["minimum"] = pointwise(minimum, minimum, true);
  all["neg"] = pointwise([](auto a, auto, auto) { return -a; },
                         [](auto a, auto, auto) { return multiply_add(0, a, -1); }, true);
  all["relu"] = pointwise(relu, relu, true);
  all["gelu"] = {gelu};
  all["hardswish"] =
      pointwise([](auto a, auto, auto) { return a * std::clamp<double>(a + 3, 0, 6) / 6; });
  all["silu"] = pointwise([](auto a, auto, auto) { return a * sigmoid(a); });
  all["sigmoid"] = pointwise([](auto a, auto, auto) { return sigmoid(a); });
  all["tanh"] = pointwise([](auto a, auto, auto) { return std::tanh(a); });
  all["cast"] = {[](const Op& op, const Operands& x) {
                   return only(cast(*x[0], op.as<ops::Cast>().dtype.value()));
                 },
                 true};
  all["copy_"] = {[](const Op&, const Operands& x) {
                    return only(cast(x[1]->broadcast(x[0]->shape), x[0]->dtype));
                  },
                  true};
  add_mathematics(all);
  add_special_functions(all);
  add_bitwise_ops(all);
  add_divisions(all);
  return all;
}

}  // namespace runner::test
