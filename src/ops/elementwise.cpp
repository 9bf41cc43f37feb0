#include <array>
#include <cmath>
#include <optional>

#include "src/ops/rules.h"

namespace runner {
namespace {

/// What an op does with operands that are not floating.
enum class Integers : std::uint8_t { keep, keep_but_not_bool, give_f32, refuse, give_bool, need };

std::string_view words_for(Integers integers) {
  constexpr std::array words{"",           " Not for bool.", " Integers give f32.",
                             " Floating.", " Gives bool.",   " Not floating."};
  return words.at(static_cast<std::size_t>(integers));
}

int category(DType dtype) { return is_floating(dtype) ? 2 : dtype == DType::boolean ? 0 : 1; }

/// PyTorch's rule: tensors with axes decide, unless one of rank 0, or after that a number, is of
/// a higher category.
DType result_dtype(const Inference& node, std::size_t first) {
  std::array<std::optional<DType>, 3> by_weight;
  for (std::size_t i = first; i < node.input_count(); ++i) {
    if (!node.has(i)) continue;
    const ValueType& type = node.input(i);
    if (type.dtype == DType::f8e4m3) node.refuse(Code::dtype, i, "cast it before any arithmetic");
    auto& slot = by_weight[node.is_number(i) ? 2 : type.shape.empty() ? 1 : 0];
    slot = promote(slot.value_or(type.dtype), type.dtype);
  }
  std::optional<DType> result;
  for (const auto& dtype : by_weight) {
    if (dtype && (!result || category(*dtype) > category(*result))) result = dtype;
  }
  return result.value_or(DType::f32);
}

/// Operands before `first_promoted` give their shapes alone.
Types infer_arithmetic(const Inference& node, Integers integers, std::size_t first_promoted = 0) {
  ValueType result{result_dtype(node, first_promoted), node.input(0).shape};
  for (std::size_t i = 0; i < node.input_count(); ++i) {
    if (!node.has(i)) continue;
    if (i > 0) result.shape = broadcast(node, std::move(result.shape), i, node.input(i).shape);
    if (integers == Integers::refuse) require_floating(node, i);
    if (integers == Integers::need && is_floating(node.input(i).dtype))
      node.refuse(Code::dtype, i, "this op takes integers or bool");
    if (integers == Integers::keep_but_not_bool && node.input(i).dtype == DType::boolean) {
      node.refuse(Code::dtype, i, "this op does not take bool");
    }
  }
  if (integers == Integers::give_f32 && !is_floating(result.dtype)) result.dtype = DType::f32;
  if (integers == Integers::give_bool) result.dtype = DType::boolean;
  return {std::move(result)};
}

void check_gelu_form(const ops::Gelu& gelu) {
  if (gelu.approximate != "none" && gelu.approximate != "tanh") {
    fail(Code::graph, "approximate must be 'none' or 'tanh', not '{}'", gelu.approximate);
  }
}

template <class T>
OpDef arithmetic(const std::vector<std::string>& inputs, Integers integers,
                 const std::string& summary) {
  const auto infer = [integers](const Inference& node) {
    Types types = infer_arithmetic(node, integers);
    if constexpr (requires { T{}.alpha; }) {
      const double alpha = node.params<T>().alpha;
      if (!is_floating(types[0].dtype) &&
          (std::trunc(alpha) != alpha || std::abs(alpha) >= 0x1p53)) {
        fail(Code::dtype, "alpha must be an integer for {} operands, not {}", types[0].dtype,
             alpha);
      }
    }
    if constexpr (requires { T{}.approximate; }) {
      check_gelu_form(node.params<T>());
    }
    return types;
  };
  return define_op<T>({.inputs = inputs,
                       .summary = summary + std::string(words_for(integers)),
                       .infer = infer,
                       .axis_order = order_of_input});
}

Types infer_where(const Inference& node) {
  node.require_dtype(0, {DType::boolean});
  return infer_arithmetic(node, Integers::keep, 1);
}

Types infer_clamp(const Inference& node) {
  if (node.input_count() == 1) fail(Code::graph, "clamp needs a min or a max");
  return infer_arithmetic(node, Integers::keep_but_not_bool);
}

Types infer_assert(const Inference& node) {
  node.require_dtype(0, {DType::boolean});
  if (node.has(1)) node.require_dtype(1, {DType::i8, DType::u8, DType::i32, DType::i64});
  return infer_arithmetic(node, Integers::give_bool);
}

Types infer_fill(const Inference& node) {
  node.require_rank(1, 0);
  return {node.input(0)};
}

Types infer_cast(const Inference& node) {
  const std::optional<DType> dtype = node.params<ops::Cast>().dtype;
  if (!dtype) fail(Code::graph, "cast needs its parameter 'dtype'");
  return {{*dtype, node.input(0).shape}};
}

Types infer_bitcast(const Inference& node) {
  const std::optional<DType> dtype = node.params<ops::Bitcast>().dtype;
  if (!dtype || dtype == DType::boolean) fail(Code::graph, "bitcast needs a dtype other than bool");
  if (size_of(*dtype) != size_of(node.input(0).dtype))
    node.refuse(Code::dtype, 0, text("its elements differ in size from {}", *dtype));
  return {{*dtype, node.input(0).shape}};
}

Types infer_copy(const Inference& node) {
  const Dims& target = node.input(0).shape;
  const Dims& source = node.input(1).shape;
  if (source.size() > target.size()) {
    node.refuse(Code::shape, 1, text("it does not broadcast to {}", target));
  }
  for (std::size_t axis = 0; axis < source.size(); ++axis) {
    if (!surely_differ(source[axis], 1)) continue;
    node.require_size(1, static_cast<std::int64_t>(axis),
                      target[target.size() - source.size() + axis], "or 1, to broadcast");
  }
  return {node.input(0)};
}

void add_special_ops(OpDefs& defs) {
  const std::vector<std::string> one{"input"};
  const std::vector<std::string> two{"input", "other"};
  using enum Elementwise;
  using enum Integers;
  using enum Sensitivity;
  const OpTraits small{Role::saturating, always, costly};
  defs.add(arithmetic<ops::Asin>(one, give_f32, "The inverse sine."), small);
  defs.add(arithmetic<ops::Acos>(one, give_f32, "The inverse cosine."), small);
  defs.add(arithmetic<ops::Atan2>(two, give_f32, "The angle of the point (other, input)."), small);
  defs.add(arithmetic<ops::Erfc>(one, give_f32, "1 − erf(input), precise for large inputs."),
           small);
  const OpTraits steep{Role::bounded, always, costly};
  defs.add(arithmetic<ops::Asinh>(one, give_f32, "The inverse hyperbolic sine."), steep);
  defs.add(arithmetic<ops::Acosh>(one, give_f32, "The inverse hyperbolic cosine."), steep);
  defs.add(arithmetic<ops::Erfinv>(one, give_f32, "The inverse error function."), steep);
  const OpTraits large{Role::unbounded, always, costly};
  defs.add(
      arithmetic<ops::Lgamma>(one, give_f32, "The logarithm of the gamma function's magnitude."),
      large);
  defs.add(arithmetic<ops::Digamma>(one, give_f32, "The derivative of `lgamma`."), large);
  defs.add(arithmetic<ops::Hypot>(two, give_f32, "√(input² + other²), without overflow."),
           {Role::bounded, inherited, costly});
  defs.add(
      arithmetic<ops::Copysign>(two, give_f32, "The input's magnitude with the sign of other."),
      {Role::bounded, inherited, discontinuous});
  const OpTraits bits{Role::unbounded, never, discontinuous};
  defs.add(arithmetic<ops::BitwiseAnd>(two, need, "The bits that both have."), bits);
  defs.add(arithmetic<ops::BitwiseOr>(two, need, "The bits that either has."), bits);
  defs.add(arithmetic<ops::BitwiseXor>(two, need, "The bits that just one has."), bits);
  defs.add(arithmetic<ops::BitwiseLeftShift>(
               two, need, "input × 2^other, wrapping. A negative count shifts all bits out."),
           bits);
  defs.add(arithmetic<ops::BitwiseRightShift>(
               two, need, "input / 2^other, rounded down. A negative count shifts all bits out."),
           bits);
  defs.add(define_op<ops::Bitcast>(
               {.inputs = one,
                .summary = "The same bits as `dtype`, which has the same size and is not bool.",
                .infer = infer_bitcast}),
           {.role = Role::unbounded, .sensitivity = always});
}

}  // namespace

void add_elementwise_ops(OpDefs& defs) {
  add_special_ops(defs);
  const std::vector<std::string> one{"input"};
  const std::vector<std::string> two{"input", "other"};
  using enum Elementwise;
  using enum Integers;
  using enum Sensitivity;
  const auto compares = [](std::string_view relation) {
    return text(
        "input {} other. Floats are first rounded to the promoted type; integers never wrap.",
        relation);
  };
  const auto divides = [](std::string_view result) {
    return text("{} An integer divisor of 0 is a fault, and gives 0.", result);
  };
  defs.add(
      arithmetic<ops::Add>(two, keep, "input + `alpha` × other."),
      {.role = Role::bounded, .sensitivity = inherited, .elementwise = cheap, .commutes = true});
  defs.add(arithmetic<ops::Sub>(two, keep_but_not_bool, "input − `alpha` × other."),
           {Role::bounded, inherited, cheap});
  defs.add(arithmetic<ops::Mul>(two, keep, "input × other."),
           {.role = Role::mul, .sensitivity = inherited, .elementwise = cheap, .commutes = true});
  defs.add(arithmetic<ops::Div>(two, give_f32, "True division."), {Role::div, inherited, costly});
  defs.add(arithmetic<ops::FloorDivide>(two, keep_but_not_bool,
                                        divides("The exact quotient, rounded down.")),
           {Role::unbounded, always, division});
  defs.add(
      arithmetic<ops::TruncDivide>(
          two, keep_but_not_bool,
          divides("The quotient, rounded towards zero. That of floats is first rounded to f32.")),
      {Role::unbounded, always, division});
  defs.add(arithmetic<ops::Remainder>(two, keep_but_not_bool,
                                      divides("The remainder that has the sign of other.")),
           {Role::bounded, always, division});
  defs.add(arithmetic<ops::Fmod>(two, keep_but_not_bool,
                                 divides("The remainder that has the sign of the input.")),
           {Role::bounded, always, division});
  defs.add(arithmetic<ops::Pow>({"input", "exponent"}, keep_but_not_bool, "The input to a power."),
           {Role::pow, always, costly});
  defs.add(
      arithmetic<ops::Maximum>(two, keep, "The greater of each pair. NaN wins."),
      {.role = Role::select, .sensitivity = inherited, .elementwise = cheap, .commutes = true});
  defs.add(
      arithmetic<ops::Minimum>(two, keep, "The lesser of each pair. NaN wins."),
      {.role = Role::select, .sensitivity = inherited, .elementwise = cheap, .commutes = true});
  defs.add(arithmetic<ops::Eq>(two, give_bool, compares("=")),
           {Role::predicate, never, discontinuous});
  defs.add(arithmetic<ops::Ne>(two, give_bool, compares("≠")),
           {Role::predicate, never, discontinuous});
  defs.add(arithmetic<ops::Lt>(two, give_bool, compares("<")),
           {Role::predicate, never, discontinuous});
  defs.add(arithmetic<ops::Le>(two, give_bool, compares("≤")),
           {Role::predicate, never, discontinuous});
  defs.add(arithmetic<ops::Gt>(two, give_bool, compares(">")),
           {Role::predicate, never, discontinuous});
  defs.add(arithmetic<ops::Ge>(two, give_bool, compares("≥")),
           {Role::predicate, never, discontinuous});
  defs.add(arithmetic<ops::LogicalAnd>(two, give_bool, "Whether neither is zero."),
           {.role = Role::predicate,
            .sensitivity = never,
            .elementwise = discontinuous,
            .commutes = true});
  defs.add(arithmetic<ops::LogicalOr>(two, give_bool, "Whether either is not zero."),
           {.role = Role::predicate,
            .sensitivity = never,
            .elementwise = discontinuous,
            .commutes = true});
  defs.add(arithmetic<ops::LogicalNot>(one, give_bool, "Whether the input is zero."),
           {Role::predicate, never, discontinuous});
  defs.add(arithmetic<ops::Neg>(one, keep_but_not_bool, "−input."),
           {Role::bounded, inherited, cheap});
  defs.add(arithmetic<ops::Relu>(one, keep_but_not_bool, "max(input, 0)."),
           {Role::bounded, inherited, cheap});
  defs.add(arithmetic<ops::Abs>(one, keep_but_not_bool, "The magnitude."),
           {Role::bounded, inherited, cheap});
  defs.add(arithmetic<ops::Sign>(one, keep_but_not_bool, "−1, 0 or 1."),
           {Role::saturating, never, discontinuous});
  defs.add(arithmetic<ops::Floor>(one, keep_but_not_bool, "Rounds down."),
           {Role::bounded, always, discontinuous});
  defs.add(arithmetic<ops::Ceil>(one, keep_but_not_bool, "Rounds up."),
           {Role::bounded, always, discontinuous});
  defs.add(arithmetic<ops::Trunc>(one, keep_but_not_bool, "Rounds towards zero."),
           {Role::bounded, always, discontinuous});
  defs.add(arithmetic<ops::Round>(one, keep_but_not_bool, "Takes halves to the even neighbour."),
           {Role::bounded, always, discontinuous});
  defs.add(
      arithmetic<ops::Gelu>(one, refuse, "input × Φ(input). `approximate` is `none` or `tanh`."),
      {.role = Role::bounded,
       .sensitivity = inherited,
       .elementwise = costly,
       .rounds_once = true});
  defs.add(arithmetic<ops::Silu>(one, refuse, "input × sigmoid(input)."), {.role = Role::bounded,
                                                                           .sensitivity = inherited,
                                                                           .elementwise = costly,
                                                                           .rounds_once = true});
  defs.add(arithmetic<ops::Hardswish>(one, refuse, "input × clamp(input + 3, 0, 6) / 6."),
           {.role = Role::bounded,
            .sensitivity = inherited,
            .elementwise = costly,
            .rounds_once = true});
  defs.add(arithmetic<ops::Sigmoid>(one, give_f32, "1 / (1 + exp(−input))."),
           {Role::saturating, never, costly});
  defs.add(arithmetic<ops::Tanh>(one, give_f32, "The hyperbolic tangent."),
           {Role::saturating, never, costly});
  defs.add(arithmetic<ops::Exp>(one, give_f32, "The exponential."),
           {Role::unbounded, never, costly});
  defs.add(arithmetic<ops::Log>(one, give_f32, "The natural logarithm."),
           {Role::bounded, always, costly});
  defs.add(arithmetic<ops::Sqrt>(one, give_f32, "√input."), {Role::bounded, always, costly});
  defs.add(arithmetic<ops::Rsqrt>(one, give_f32, "1 / √input."), {Role::unbounded, always, costly});
  defs.add(arithmetic<ops::Reciprocal>(one, give_f32, "1 / input."),
           {Role::unbounded, always, costly});
  defs.add(arithmetic<ops::Sin>(one, give_f32, "The sine."), {Role::saturating, always, costly});
  defs.add(arithmetic<ops::Cos>(one, give_f32, "The cosine."), {Role::saturating, always, costly});
  defs.add(arithmetic<ops::Erf>(one, give_f32, "The error function."),
           {Role::saturating, never, costly});
  defs.add(arithmetic<ops::Exp2>(one, give_f32, "2 to the power of the input."),
           {Role::unbounded, never, costly});
  defs.add(arithmetic<ops::Expm1>(one, give_f32, "exp(input) − 1, precise near 0."),
           {Role::unbounded, never, costly});
  defs.add(arithmetic<ops::Log2>(one, give_f32, "The logarithm to base 2."),
           {Role::bounded, always, costly});
  defs.add(arithmetic<ops::Log10>(one, give_f32, "The logarithm to base 10."),
           {Role::bounded, always, costly});
  defs.add(arithmetic<ops::Log1p>(one, give_f32, "log(1 + input), precise near 0."),
           {Role::bounded, always, costly});
  defs.add(arithmetic<ops::Tan>(one, give_f32, "The tangent."), {Role::unbounded, always, costly});
  defs.add(arithmetic<ops::Sinh>(one, give_f32, "The hyperbolic sine."),
           {Role::unbounded, never, costly});
  defs.add(arithmetic<ops::Cosh>(one, give_f32, "The hyperbolic cosine."),
           {Role::unbounded, never, costly});
  defs.add(arithmetic<ops::Atanh>(one, give_f32, "The inverse hyperbolic tangent."),
           {Role::bounded, always, costly});
  defs.add(arithmetic<ops::Atan>(one, give_f32, "The inverse tangent."),
           {Role::saturating, never, costly});
  defs.add(
      define_op<ops::Where>(
          {.inputs = {"condition", "input", "other"},
           .summary = "The input where the condition, which is bool, holds; otherwise the other.",
           .infer = infer_where,
           .axis_order = order_of_input}),
      {.role = Role::select,
       .sensitivity = Sensitivity::inherited,
       .elementwise = Elementwise::cheap});
  defs.add(define_op<ops::Clamp>({.inputs = {"input", "min?", "max?"},
                                  .summary = "Keeps the input within its bounds, of which it "
                                             "needs at least one. NaN wins. Not for bool.",
                                  .infer = infer_clamp,
                                  .axis_order = order_of_input}),
           {.role = Role::select,
            .sensitivity = Sensitivity::inherited,
            .elementwise = Elementwise::cheap});
  defs.add(define_op<ops::Assert>(
               {.inputs = {"condition", "value?"},
                .summary =
                    "Returns the condition, which is bool, and is a fault wherever that is false. "
                    "The error gives `message`, and the integer value at that place. It runs even "
                    "if nothing reads its result.",
                .infer = infer_assert,
                .axis_order = order_of_input}),
           {.role = Role::predicate, .has_effect = true});
  defs.add(define_op<ops::Fill>({.inputs = {"input", "value"},
                                 .summary = "The input's type and shape, holding the value.",
                                 .infer = infer_fill,
                                 .axis_order = order_of_input}),
           {.role = Role::select, .sensitivity = Sensitivity::inherited});
  defs.add(define_op<ops::Cast>(
               {.inputs = one,
                .summary =
                    "Converts to `dtype`, which must be given. Floats round to nearest even. To an "
                    "integer type they truncate to i64, saturating, with 0 for NaN, and then wrap. "
                    "f8e4m3 saturates at ±448.",
                .infer = infer_cast,
                .axis_order = order_of_input}),
           {.role = Role::cast,
            .sensitivity = Sensitivity::inherited,
            .elementwise = Elementwise::discontinuous,
            .any_type_operands = 1});
  defs.add(
      define_op<ops::Copy>(
          {.inputs = {"self", "src"},
           .summary = "Writes src, broadcast and cast, over self, and returns self's next version.",
           .infer = infer_copy,
           .writes = {0}}),
      {.any_type_operands = 1U << 1U});
}

}  // namespace runner
