#include "src/passes/precision/op_traits.h"

#include <initializer_list>
#include <unordered_map>
#include "src/base/fork.h"

namespace runner::precision {
namespace {

std::unordered_map<std::string_view, OpTraits> make_table() {
  std::unordered_map<std::string_view, OpTraits> table;
  const auto add = [&](Role role, Sensitivity sensitivity,
                       std::initializer_list<std::string_view> ops) {
    for (const std::string_view op : ops) table.emplace(op, OpTraits{role, sensitivity});
  };
  using enum Role;
  using enum Sensitivity;
  add(opaque, never,
      {"attention", "paged_attention", "ragged_attention", "kv_cache_write", "paged_kv_write",
       "copy_", "sample", "quantize", "dequantize", "scaled_linear"});
  add(gemm, inherited, {"linear", "matmul", "conv1d", "conv2d", "conv_transpose2d"});
  add(norm, never, {"layer_norm", "rms_norm", "group_norm", "batch_norm"});
  add(lookup, inherited, {"embedding"});
  add(alias, inherited, {"reshape", "transpose", "permute", "unsqueeze", "expand", "contiguous"});
  add(copy, inherited,
      {"slice", "narrow", "select", "split", "concat", "gather", "index_select", "scatter", "pad",
       "all_gather", "broadcast"});
  add(Role::select, inherited,
      {"where", "clamp", "maximum", "minimum", "fill", "amax", "amin", "max", "min", "sort", "topk",
       "max_pool2d", "adaptive_max_pool2d"});
  add(bounded, inherited,
      {"add", "sub", "neg", "abs", "relu", "gelu", "silu", "mean", "avg_pool2d",
       "adaptive_avg_pool2d", "interpolate", "rope", "rotary_embedding", "all_reduce",
       "reduce_scatter"});
  add(bounded, always,
      {"sqrt", "log", "log2", "log10", "log1p", "atanh", "floor", "ceil", "round", "trunc",
       "remainder", "fmod"});
  add(saturating, never, {"sigmoid", "tanh", "erf", "softmax", "sign"});
  add(saturating, always, {"sin", "cos"});
  add(unbounded, never, {"exp", "exp2", "expm1", "sinh", "cosh", "prod", "var", "std"});
  add(unbounded, always, {"rsqrt", "reciprocal", "tan", "floor_divide", "trunc_divide"});
  add(sum, inherited, {"sum", "cumsum"});
  add(mul, inherited, {"mul"});
  add(Role::div, inherited, {"div"});
  add(Role::pow, always, {"pow"});
  add(cast, inherited, {"cast"});
  add(full, never, {"full"});
  add(arange, never, {"arange"});
  add(predicate, never,
      {"eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or", "logical_not", "argmax",
       "mask_lengths", "assert"});
  return table;
}

}  // namespace

const OpTraits* find_traits(std::string_view op) {
  static constinit Lazy<decltype(make_table())> lazy;
  const auto& table = lazy.get(make_table);
  const auto found = table.find(op);
  return found != table.end() ? &found->second : nullptr;
}

OperandType operand_type(std::string_view op, std::size_t operand) {
  const bool is_mask =
      (op == "attention" && operand == 5) || (op == "paged_attention" && operand == 6);
  if (is_mask || op == "cast" || op == "sample" || (op == "copy_" && operand == 1)) {
    return OperandType::any;
  }
  // A batch norm's statistics are folded in f32, and a variance may well exceed f16's range.
  const bool is_scale = op == "scaled_linear" && (operand == 2 || operand == 3);
  return is_scale || (op == "batch_norm" && operand > 0) ? OperandType::f32
                                                         : OperandType::like_result;
}

}  // namespace runner::precision
