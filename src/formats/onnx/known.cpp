#include "src/formats/onnx/known.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "runner/ops.h"
#include "src/base/arithmetic.h"
#include "src/base/elements.h"
#include "src/base/loop.h"
#include "src/ops/rules.h"

namespace runner::onnx {
namespace {

using Numbers = std::vector<Number>;
using Maybe = std::optional<Number>;

bool is_nonnegative(const Number& x) { return x.is_size || max(x.whole, 0) == x.whole; }

/// 1 if a >= b, and otherwise 0.
Dim at_least(const Number& a, const Number& b, int margin = 0) {
  if (is_nonnegative(a) && surely_below(b.whole, 1 - margin)) return 1;
  if (is_nonnegative(b) && surely_below(a.whole, margin)) return 0;
  return min(max(a.whole - b.whole + (1 - margin), 0), 1);
}

Dim truncated(const Number& a, const Dim& divisor) {
  return is_nonnegative(a) ? a.whole / divisor
                           : max(a.whole, 0) / divisor - max(0 - a.whole, 0) / divisor;
}

Maybe on_reals(const std::string& op, double a, double b, bool gives_bool) {
  if (gives_bool) {
    for (const auto& [name, holds] : {std::pair("eq", a == b),
                                      {"ne", a != b},
                                      {"lt", a < b},
                                      {"le", a <= b},
                                      {"gt", a > b},
                                      {"ge", a >= b}}) {
      if (op == name) return Number{holds ? 1 : 0};
    }
    return {};
  }
  for (const auto& [name, value] : {std::pair("add", a + b),
                                    {"sub", a - b},
                                    {"mul", a * b},
                                    {"div", a / b},
                                    {"neg", -a},
                                    {"sqrt", std::sqrt(a)},
                                    {"reciprocal", 1 / a},
                                    {"floor", std::floor(a)},
                                    {"round", std::nearbyint(a)},
                                    {"ceil", std::ceil(a)},
                                    {"pow", std::pow(a, b)},
                                    {"maximum", a > b || std::isnan(a) ? a : b},
                                    {"minimum", a < b || std::isnan(a) ? a : b}}) {
    if (op == name) return Number{.real = narrow_to_float(value)};
  }
  return {};
}

Maybe on_integers(const std::string& op, const Number& a, const Number& b) {
  const Dim& x = a.whole;
  const Dim& y = b.whole;
  const bool sizes = is_nonnegative(a) && is_nonnegative(b);
  if (op == "add") return Number{x + y, 1, sizes};
  if (op == "sub") return Number{x - y};
  if (op == "mul" || op == "logical_and") return Number{x * y, 1, sizes};
  if (op == "neg") return Number{0 - x};
  if (op == "abs") return is_nonnegative(a) ? a : Number{max(x, 0 - x), 1, true};
  if (op == "maximum" || op == "logical_or") return Number{max(x, y), 1, sizes};
  if (op == "minimum") return Number{min(x, y), 1, sizes};
  if (op == "relu") return Number{is_nonnegative(a) ? x : max(x, 0), 1, true};
  if (op == "pow" && (y == 2 || y == 3)) return Number{x * x * (y == 3 ? x : 1), 1, sizes};
  if (op == "logical_not") return Number{1 - x};
  if (op == "ge" || op == "gt") return Number{at_least(a, b, op == "gt" ? 1 : 0)};
  if (op == "le" || op == "lt") return Number{at_least(b, a, op == "lt" ? 1 : 0)};
  if (op == "eq") return Number{at_least(a, b) * at_least(b, a)};
  if (op == "ne") return Number{1 - at_least(a, b) * at_least(b, a)};
  if (y == 0 || !is_nonnegative(b)) return {};
  if (op == "trunc_divide") return Number{truncated(a, y), 1, sizes};
  if (op == "fmod") return Number{sizes ? x % y : x - truncated(a, y) * y, 1, sizes};
  if (op == "remainder") return Number{x % y, 1, true};
  return {};
}

/// A size that is converted to a float, scaled and rounded. That is exact below 2^24.
Maybe on_fractions(const std::string& op, const Number& a, const Number& b) {
  const bool sizes = is_nonnegative(a) && is_nonnegative(b);
  if (op == "floor") return Number{a.whole / a.divisor, 1, sizes};
  if (op == "ceil") return Number{(a.whole + a.divisor - 1) / a.divisor, 1, sizes};
  if (a.divisor == 1 && b.divisor == 1 && op != "div") return on_integers(op, a, b);
  // Any other quotient is rounded, so it can only be followed into `floor`, `ceil` and a cast.
  if (!std::has_single_bit<std::uint64_t>(a.divisor) ||
      !std::has_single_bit<std::uint64_t>(b.divisor))
    return {};
  if (op == "mul") return Number{a.whole * b.whole, checked_multiply(a.divisor, b.divisor), sizes};
  if (op == "div" && b.is_static() && b.whole.value() > 0)
    return Number{a.whole * b.divisor, checked_multiply(a.divisor, b.whole.value()), sizes};
  if (op != "add" && op != "sub" && op != "maximum" && op != "minimum") return {};
  const std::int64_t common = std::max(a.divisor, b.divisor);
  Maybe result = on_integers(op, {a.whole * (common / a.divisor), 1, a.is_size},
                             {b.whole * (common / b.divisor), 1, b.is_size});
  result->divisor = common;
  return result;
}

Maybe converted(const Number& x, DType dtype) {
  if (dtype == DType::f32) return x.is_static() ? Number{.real = narrow_to_float(x.value())} : x;
  if (is_floating(dtype)) return {};
  if (x.real) {
    if (!(std::abs(*x.real) < 0x1p62)) return {};
    return Number{dtype == DType::boolean ? *x.real != 0 : static_cast<std::int64_t>(*x.real)};
  }
  if (dtype == DType::boolean) return on_integers("ne", x, {});
  return x.divisor == 1 ? x : Number{truncated(x, x.divisor), 1, x.is_size};
}

Maybe elementwise(const Op& op, const Numbers& x, DType dtype) {
  if (op.name == ops::Cast::name) return converted(x[0], dtype);
  if (op.name == ops::Where::name) {
    if (x[0].is_static()) return x[x[0].whole == 0 ? 2 : 1];
    if (is_floating(dtype)) return {};
    return Number{x[2].whole + x[0].whole * (x[1].whole - x[2].whole)};
  }
  if (x.empty() || x.size() > 2 || (is_floating(dtype) && dtype != DType::f32)) return {};
  const Number& a = x.front();
  const Number& b = x.back();
  if (!a.real && !b.real) return on_fractions(op.name, a, b);
  if (a.is_static() && b.is_static())
    return on_reals(op.name, a.value(), b.value(), dtype == DType::boolean);
  const Maybe first = a.real ? as_fraction(*a.real) : a;
  const Maybe second = b.real ? as_fraction(*b.real) : b;
  return first && second ? on_fractions(op.name, *first, *second) : Maybe();
}

/// An integer that would wrap, or a size in a narrow type, is left to the kernels.
bool fits(const Number& x, DType dtype) {
  if (is_floating(dtype) || dtype == DType::i64 || dtype == DType::boolean) return true;
  if (!x.is_static()) return dtype == DType::i32;
  std::int64_t stored = 0;
  store_element(&stored, dtype, 0, x.whole.value());
  return x.whole == load_element<std::int64_t>(&stored, dtype, 0);
}

/// The elements of `known` under other strides.
Numbers strided(const Known& known, const Shape& shape, const Strides& strides,
                std::int64_t offset) {
  const TensorDesc desc(known.desc.dtype, shape, strides);
  const Loop<1> loop = axes_loop<1>({&desc}, 0, desc.rank());
  Numbers all;
  all.reserve(loop.count);
  for (std::int64_t i = 0; i < loop.count; ++i)
    all.push_back(known.elements.at(offset + loop.offsets(i)[0]));
  return all;
}

Numbers broadcast(const Known& known, const Shape& shape) {
  Strides strides;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    strides.push_back(broadcast_stride(known.desc, axis, shape.size()));
  return strided(known, shape, strides, 0);
}

/// Appends `count` entries along `axis` from `first` on, of the `outer`-th run before that axis.
void append_run(Numbers& all, const Known& known, std::size_t axis, std::int64_t outer,
                std::int64_t first, std::int64_t count) {
  std::int64_t inner = 1;
  for (std::size_t own = axis + 1; own < known.desc.rank(); ++own) inner *= known.desc.shape[own];
  const auto start = known.elements.begin() + (outer * known.desc.shape[axis] + first) * inner;
  all.insert(all.end(), start, start + count * inner);
}

std::optional<Numbers> joined_or_selected(const Op& op, std::span<const Known* const> operands,
                                          const TensorDesc& result) {
  const std::int64_t dim = op.as<ops::Concat>().dim;
  const std::size_t axis = dim < 0 ? dim + result.rank() : dim;
  Numbers all;
  for (std::int64_t outer = 0; std::ssize(all) < result.numel(); ++outer) {
    if (op.name == ops::Concat::name) {
      for (const Known* part : operands)
        append_run(all, *part, axis, outer, 0, part->desc.shape[axis]);
      continue;
    }
    for (const Number& index : operands[1]->elements) {
      if (!index.is_static() || index.value() < 0 ||
          index.whole.value() >= operands[0]->desc.shape[axis])
        return {};
      append_run(all, *operands[0], axis, outer, index.whole.value(), 1);
    }
  }
  return all;
}

const char* step_of_reduction(const Op& op) {
  for (const auto& [name, step] :
       {std::pair("sum", "add"), {"prod", "mul"}, {"amax", "maximum"}, {"amin", "minimum"}}) {
    if (op.name == name) return step;
  }
  return nullptr;
}

std::optional<Numbers> elements_of(const OpEntry& entry, const Op& op,
                                   std::span<const Known* const> operands, std::size_t output,
                                   const TensorDesc& result) {
  const auto count = static_cast<std::size_t>(result.numel());
  if (count == 0) return Numbers();
  if (entry.def.view) {
    const auto view = entry.def.view(op, operands[0]->desc, output, result.shape);
    if (!view) return {};
    return strided(*operands[0], result.shape, view->strides, view->offset);
  }
  if (op.name == ops::Concat::name || op.name == ops::IndexSelect::name)
    return joined_or_selected(op, operands, result);
  Numbers all;
  const auto take = [&](const Maybe& number) {
    if (number) all.push_back(*number);
  };
  if (op.name == ops::Arange::name) {
    const auto range = op.as<ops::Arange>();
    for (std::size_t i = 0; i < count; ++i)
      take(converted({range.start + Dim(i) * range.step}, result.dtype));
  } else if (const char* step = step_of_reduction(op)) {
    const Numbers& terms = operands[0]->elements;
    if (count != 1 || terms.empty()) return {};
    Maybe total = terms[0];
    for (std::size_t i = 1; total && i < terms.size(); ++i)
      total = elementwise(Op(step), {*total, terms[i]}, result.dtype);
    take(total);
  } else if (entry.traits.elementwise != Elementwise::no) {
    std::vector<Numbers> spread;
    for (const Known* operand : operands) spread.push_back(broadcast(*operand, result.shape));
    for (std::size_t i = 0; i < count; ++i) {
      Numbers own;
      for (const Numbers& operand : spread) own.push_back(operand[i]);
      take(elementwise(op, own, result.dtype));
    }
  }
  return all.size() == count ? std::optional(all) : std::nullopt;
}

}  // namespace

std::optional<Number> as_fraction(double value) {
  for (std::int64_t divisor = 1; divisor <= 1024 && std::abs(value) < 0x1p40; divisor *= 2) {
    const double whole = value * static_cast<double>(divisor);
    if (whole == std::floor(whole)) return Number{static_cast<std::int64_t>(whole), divisor};
  }
  return {};
}

std::optional<Dim> Number::as_dim() const {
  const Maybe own = real ? as_fraction(*real) : *this;
  return own && own->divisor == 1 ? std::optional(own->whole) : std::nullopt;
}

Known Known::of(const Tensor& tensor) {
  Known known{{tensor.dtype(), tensor.shape()}, {}};
  for (std::int64_t i = 0; i < tensor.numel(); ++i) {
    known.elements.push_back(
        is_floating(tensor.dtype())
            ? Number{.real = load_element<float>(tensor.data(), tensor.dtype(), i)}
            : Number{load_element<std::int64_t>(tensor.data(), tensor.dtype(), i)});
  }
  return known;
}

bool Known::is_static() const { return std::ranges::all_of(elements, &Number::is_static); }

Tensor Known::tensor() const {
  Tensor result = Tensor::host(desc.dtype, desc.shape);
  for (std::int64_t i = 0; i < std::ssize(elements); ++i) {
    const Number& x = elements[i];
    x.real ? store_element(result.data(), desc.dtype, i, static_cast<float>(*x.real))
           : store_element(result.data(), desc.dtype, i, x.whole.value());
  }
  return result;
}

std::optional<Known> evaluate(const OpEntry& entry, const Op& op,
                              std::span<const Known* const> operands, std::size_t output,
                              const TensorDesc& result) {
  std::optional<Numbers> all;
  try {
    all = elements_of(entry, op, operands, output, result);
  } catch (const Error& error) {
    // An expression has overflowed or has too many terms.
    if (error.code() != Code::limit) throw;
  }
  if (!all || !std::ranges::all_of(*all, [&](const Number& x) { return fits(x, result.dtype); }))
    return {};
  for (Number& x : *all) {
    if (is_floating(result.dtype) && x.is_static() && !x.real)
      x = {.real = narrow_to_float(x.value() / static_cast<double>(x.divisor))};
  }
  return Known{result, std::move(*all)};
}

}  // namespace runner::onnx
