#include <array>
#include <cmath>
#include <optional>

#include "runner/ops/rules.h"

namespace runner {
namespace {

/// What an op does with operands that are not floating.
enum class Integers : std::uint8_t { keep, keep_but_not_bool, give_f32, refuse, give_bool };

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
OpDef arithmetic(const std::vector<std::string>& inputs, Integers integers) {
  const auto infer = [integers](const Inference& node) {
    Types types = infer_arithmetic(node, integers);
    if constexpr (requires { T{}.alpha; }) {
      const double alpha = node.params<T>().alpha;
      if (!is_floating(types[0].dtype) &&
          (std::trunc(alpha) != alpha || std::abs(alpha) > 0x1p53)) {
        fail(Code::dtype, "alpha must be an integer for {} operands, not {}", types[0].dtype,
             alpha);
      }
    }
    if constexpr (requires { T{}.approximate; }) {
      check_gelu_form(node.params<T>());
    }
    return types;
  };
  return define_op<T>({.inputs = inputs, .infer = infer, .axis_order = order_of_input});
}

template <class... T>
void add_arithmetic(OpDefs& defs, const std::vector<std::string>& inputs, Integers integers) {
  (defs.push_back(arithmetic<T>(inputs, integers)), ...);
}

Types infer_where(const Inference& node) {
  node.require_dtype(0, {DType::boolean});
  return infer_arithmetic(node, Integers::keep, 1);
}

Types infer_clamp(const Inference& node) {
  if (node.input_count() == 1) fail(Code::graph, "clamp needs a min or a max");
  return infer_arithmetic(node, Integers::keep_but_not_bool);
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

}  // namespace

void add_elementwise_ops(OpDefs& defs) {
  const std::vector<std::string> one{"input"};
  const std::vector<std::string> two{"input", "other"};
  add_arithmetic<ops::Add, ops::Mul, ops::Maximum, ops::Minimum>(defs, two, Integers::keep);
  add_arithmetic<ops::Sub>(defs, two, Integers::keep_but_not_bool);
  add_arithmetic<ops::Pow>(defs, {"input", "exponent"}, Integers::keep_but_not_bool);
  add_arithmetic<ops::Div>(defs, two, Integers::give_f32);
  add_arithmetic<ops::Eq, ops::Ne, ops::Lt, ops::Le, ops::Gt, ops::Ge, ops::LogicalAnd,
                 ops::LogicalOr>(defs, two, Integers::give_bool);
  add_arithmetic<ops::LogicalNot>(defs, one, Integers::give_bool);
  add_arithmetic<ops::Neg, ops::Relu, ops::Abs, ops::Sign, ops::Floor, ops::Ceil, ops::Round>(
      defs, one, Integers::keep_but_not_bool);
  add_arithmetic<ops::Gelu, ops::Silu>(defs, one, Integers::refuse);
  add_arithmetic<ops::Sigmoid, ops::Tanh, ops::Exp, ops::Log, ops::Sqrt, ops::Rsqrt,
                 ops::Reciprocal, ops::Sin, ops::Cos, ops::Erf>(defs, one, Integers::give_f32);
  defs.push_back(define_op<ops::Where>({.inputs = {"condition", "input", "other"},
                                        .infer = infer_where,
                                        .axis_order = order_of_input}));
  defs.push_back(define_op<ops::Clamp>(
      {.inputs = {"input", "min?", "max?"}, .infer = infer_clamp, .axis_order = order_of_input}));
  defs.push_back(define_op<ops::Fill>(
      {.inputs = {"input", "value"}, .infer = infer_fill, .axis_order = order_of_input}));
  defs.push_back(
      define_op<ops::Cast>({.inputs = one, .infer = infer_cast, .axis_order = order_of_input}));
  defs.push_back(
      define_op<ops::Copy>({.inputs = {"self", "src"}, .infer = infer_copy, .writes = {0}}));
}

}  // namespace runner
