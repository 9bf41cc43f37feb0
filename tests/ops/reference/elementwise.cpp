#include "runner/ops/elementwise.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "ops/reference/reference.h"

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
  return all;
}

}  // namespace runner::test
