// Arithmetic, comparisons, activations and casts.

#include "runner/ops.h"
#include "src/formats/onnx/node.h"

namespace runner::onnx {
namespace {

Term softplus(const Term& x) {
  return emit("relu", {x}) + emit("log1p", {emit("exp", {emit("neg", {emit("abs", {x})})})});
}

Term hard_sigmoid(const Term& x, double alpha, double beta) {
  return emit("clamp", {x * alpha + beta, 0, 1});
}

Term above(const Term& x, double bound) { return emit("gt", {x, bound}); }

Term fold(const Node& node, const char* op) {
  Term result = node[0];
  for (std::size_t i = 1; i < node.inputs.size(); ++i) result = emit(op, {result, node[i]});
  return result;
}

Term clip(const Node& node) {
  const auto bound = [&](const char* name, std::size_t input) {
    return node.has(name) ? Arg(node.real(name, 0)) : Arg(node.optional(input));
  };
  const bool has_bound = node.has("min") || node.has("max") || node.optional(1) || node.optional(2);
  if (!has_bound) return node[0];
  // Fusions look for bounds that are numbers.
  const auto as_number = [&](const Arg& arg) {
    const Term* term = std::get_if<Term>(&arg.held);
    const Known* known = term != nullptr && *term ? term->known() : nullptr;
    const bool is_real = known != nullptr && known->elements.size() == 1 && known->elements[0].real;
    return is_real ? Arg(*known->elements[0].real) : arg;
  };
  const Arg low = as_number(bound("min", 1));
  const Arg high = as_number(bound("max", 2));
  if (node[0].known() == nullptr) return emit("clamp", {node[0], low, high});
  // Sizes can be followed through these two.
  const auto limited = [](const char* op, const Term& x, const Arg& arg) {
    const Term* term = std::get_if<Term>(&arg.held);
    return term != nullptr && !*term ? x : emit(op, {x, arg});
  };
  return limited("minimum", limited("maximum", node[0], low), high);
}

Term power(const Node& node) {
  const Term base = node[0];
  const Term exponent = node[1];
  const Term plain = cast(emit("pow", {base, exponent}), base.dtype());
  if (is_floating(base.dtype()) || !is_floating(exponent.dtype())) return plain;
  // A whole power of an integer may have more digits than f32.
  const Term whole = cast(emit("relu", {exponent}), DType::i64);
  return where(emit("eq", {whole, exponent}), cast(emit("pow", {base, whole}), base.dtype()),
               plain);
}

Term is_infinite(const Node& node) {
  const Term x = node[0];
  const auto equals = [&](const char* flag, double value) {
    return node.flag(flag, true) ? emit("eq", {x, value}) : emit("lt", {x, -infinity});
  };
  return emit("logical_or",
              {equals("detect_positive", infinity), equals("detect_negative", -infinity)});
}

Terms dropout(const Node& node) {
  if (node.optional(2) && node.integers(2) != Integers{0}) unsupported("training");
  return {node[0], node.builder.full(node[0].shape(), 1, DType::boolean)};
}

void add_activations(Translations& all) {
  all["Gelu"] = [](const Node& n) {
    return emit(ops::Gelu{n.word("approximate", {"none", "tanh"})}, {n[0]});
  };
  all["LeakyRelu"] = [](const Node& n) {
    return where(above(n[0], 0), n[0], n[0] * n.real("alpha", 0.01F));
  };
  all["PRelu"] = [](const Node& n) { return where(above(n[0], 0), n[0], n[0] * n[1]); };
  all["ThresholdedRelu"] = [](const Node& n) {
    return where(above(n[0], n.real("alpha", 1)), n[0], 0);
  };
  all["Elu"] = [](const Node& n) {
    return where(above(n[0], 0), n[0], emit("expm1", {n[0]}) * n.real("alpha", 1));
  };
  all["Celu"] = [](const Node& n) {
    const double alpha = n.real("alpha", 1);
    return where(above(n[0], 0), n[0], emit("expm1", {n[0] / alpha}) * alpha);
  };
  all["Selu"] = [](const Node& n) {
    const Term below = emit("expm1", {n[0]}) * n.real("alpha", 1.67326319F);
    return where(above(n[0], 0), n[0], below) * n.real("gamma", 1.05070102F);
  };
  all["HardSigmoid"] = [](const Node& n) {
    return hard_sigmoid(n[0], n.real("alpha", 0.2F), n.real("beta", 0.5));
  };
  all["HardSwish"] = [](const Node& n) { return n[0] * (emit("clamp", {n[0] + 3, 0, 6}) / 6); };
  all["Softplus"] = [](const Node& n) { return softplus(n[0]); };
  all["Softsign"] = [](const Node& n) { return n[0] / (emit("abs", {n[0]}) + 1); };
  all["Mish"] = [](const Node& n) { return n[0] * emit("tanh", {softplus(n[0])}); };
  all["Swish"] = [](const Node& n) { return n[0] * emit("sigmoid", {n[0] * n.real("alpha", 1)}); };
  all["Shrink"] = [](const Node& n) {
    const double bias = n.real("bias", 0);
    const double limit = n.real("lambd", 0.5);
    const Term below = where(emit("lt", {n[0], -limit}), n[0] + bias, 0);
    return cast(where(above(n[0], limit), n[0] - bias, below), n[0].dtype());
  };
  all["com.microsoft.Gelu"] = [](const Node& n) { return emit("gelu", {n[0]}); };
  all["com.microsoft.BiasGelu"] = [](const Node& n) { return emit("gelu", {n[0] + n[1]}); };
  all["com.microsoft.FastGelu"] = [](const Node& n) {
    return emit(ops::Gelu{"tanh"}, {n.optional(1) ? n[0] + n[1] : n[0]});
  };
  all["com.microsoft.QuickGelu"] = [](const Node& n) {
    return n[0] * emit("sigmoid", {n[0] * n.real("alpha", 1.702F)});
  };
}

}  // namespace

void add_elementwise_ops(Translations& all) {
  using Pairs = std::initializer_list<std::pair<const char*, const char*>>;
  for (const auto& [name, op] : Pairs{{"Abs", "abs"},
                                      {"Acos", "acos"},
                                      {"Acosh", "acosh"},
                                      {"Asin", "asin"},
                                      {"Asinh", "asinh"},
                                      {"Atan", "atan"},
                                      {"Atanh", "atanh"},
                                      {"Ceil", "ceil"},
                                      {"Cos", "cos"},
                                      {"Cosh", "cosh"},
                                      {"Erf", "erf"},
                                      {"Exp", "exp"},
                                      {"Floor", "floor"},
                                      {"Log", "log"},
                                      {"Neg", "neg"},
                                      {"Not", "logical_not"},
                                      {"Reciprocal", "reciprocal"},
                                      {"Relu", "relu"},
                                      {"Round", "round"},
                                      {"Sigmoid", "sigmoid"},
                                      {"Sin", "sin"},
                                      {"Sinh", "sinh"},
                                      {"Sqrt", "sqrt"},
                                      {"Tan", "tan"},
                                      {"Tanh", "tanh"}}) {
    all[name] = [own = op](const Node& n) { return emit(own, {n[0]}); };
  }
  for (const auto& [name, op] : Pairs{{"Add", "add"},
                                      {"And", "logical_and"},
                                      {"BitwiseAnd", "bitwise_and"},
                                      {"BitwiseOr", "bitwise_or"},
                                      {"BitwiseXor", "bitwise_xor"},
                                      {"Equal", "eq"},
                                      {"Greater", "gt"},
                                      {"GreaterOrEqual", "ge"},
                                      {"Less", "lt"},
                                      {"LessOrEqual", "le"},
                                      {"Mul", "mul"},
                                      {"Or", "logical_or"},
                                      {"Sub", "sub"},
                                      {"Xor", "ne"}}) {
    all[name] = [own = op](const Node& n) { return emit(own, {n[0], n[1]}); };
  }
  for (const auto& [name, op] : Pairs{{"Max", "maximum"}, {"Min", "minimum"}, {"Sum", "add"}})
    all[name] = [own = op](const Node& n) { return fold(n, own); };
  all["Mean"] = [](const Node& n) { return fold(n, "add") / n.inputs.size(); };
  all["Div"] = [](const Node& n) {
    return emit(is_floating(n[0].dtype()) ? "div" : "trunc_divide", {n[0], n[1]});
  };
  all["Mod"] = [](const Node& n) {
    return emit(n.flag("fmod") ? "fmod" : "remainder", {n[0], n[1]});
  };
  all["Pow"] = power;
  all["Sign"] = [](const Node& n) {
    return where(emit("ne", {n[0], n[0]}), n[0], emit("sign", {n[0]}));
  };
  all["Where"] = [](const Node& n) { return where(n[0], n[1], n[2]); };
  all["Clip"] = clip;
  all["IsNaN"] = [](const Node& n) { return emit("ne", {n[0], n[0]}); };
  all["IsInf"] = is_infinite;
  all["Identity"] = [](const Node& n) { return n[0]; };
  all["Dropout"] = dropout;
  all["Cast"] = [](const Node& n) { return cast(n[0], dtype_from(n.integer("to"))); };
  all["CastLike"] = [](const Node& n) { return cast(n[0], n[1].dtype()); };
  all["BitCast"] = [](const Node& n) {
    return emit(ops::Bitcast{dtype_from(n.integer("to"))}, {n[0]});
  };
  all["BitwiseNot"] = [](const Node& n) { return emit("bitwise_xor", {n[0], -1}); };
  all["BitShift"] = [](const Node& n) {
    const bool is_left = n.word("direction", {"LEFT", "RIGHT"}) == "LEFT";
    return emit(is_left ? "bitwise_left_shift" : "bitwise_right_shift", {n[0], n[1]});
  };
  add_activations(all);
}

}  // namespace runner::onnx
