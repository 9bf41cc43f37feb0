#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "runner/op.h"
#include "src/ops/fused/activation.h"

// The fused ops around GEMMs and norms. Graphs cannot name them. Tuned choices are stored under
// their names, parameters and operands, so a change to those needs a migration of the disk cache.
namespace runner::ops {

/// The operands of the fused ops in this file but the sums with norms. Most may be left out.
struct At {
  enum : std::uint8_t {
    input,
    weight,
    bias,
    residual,
    scales,  ///< With these, the weight is quantised.
    zero_points,
    norm_weight,
    key_cache,
    value_cache,
    slots,
    positions,
    query,
    key,
    value,
    cos,  ///< With these, rope takes its angles from tables and not from `positions`.
    sin,
    key_norm_weight,
    query_norm_weight,
  };
};

/// activation(linear(rms_norm(input), dequantize(weight), bias)) + residual. If the op has a
/// region, those are ActivationSteps that come last, and their numbers follow At::value.
/// With fp8 weights and f32 scales, its parts may round the input to fp8, which a kernel need not.
struct FusedLinear {
  static constexpr std::string_view name = "fused_linear";
  Activation activation = Activation::none;
  /// If set, the result is the activation of this half of the columns, 0 or 1, times the other.
  std::optional<std::int64_t> gate{};
  std::optional<double> norm_eps{};  ///< Set if there is a norm.
  void fields(auto&& field) {
    activation_field(field, activation);
    field("gate", gate);
    field("norm_eps", norm_eps);
  }
};

/// activation(matmul(input, weight) + bias) + residual. It has FusedLinear's parameters.
struct FusedMatmul {
  static constexpr std::string_view name = "fused_matmul";
};

/// rope of the key and any query, and the write of the key and the value into dense or paged
/// caches. It gives the caches, the turned key and the turned query, and has the parameters of Rope
/// or RotaryEmbedding too.
struct RopeCacheWrite {
  static constexpr std::string_view name = "rope_cache_write";
  bool paged = false;
  void fields(auto&& field) { field("paged", paged); }
};

/// Further parameters of a RopeCacheWrite that first takes the rms_norm of each key and query head.
struct HeadNorms {
  static constexpr std::string_view name = "head_norms";
  std::optional<double> head_eps{};
  bool tokens_first = false;  ///< Whether the key and the query are [batch, tokens, heads, size].
  void fields(auto&& field) {
    field("head_eps", head_eps);
    field("tokens_first", tokens_first);
  }
};

/// A FusedLinear whose columns are the query, key and value heads of a RopeCacheWrite. It has the
/// parameters of both too, and gives the value last.
struct FusedQkv {
  static constexpr std::string_view name = "fused_qkv";
  std::vector<std::int64_t> starts{};  ///< The first columns of the key, the query and the value.
  void fields(auto&& field) { field("starts", starts); }
};

/// (input, weight?, bias?, other): the norm of input + other, and then the sum if it is wanted.
/// They have their norm's parameters.
struct AddRmsNorm {
  static constexpr std::string_view name = "add_rms_norm";
};
struct AddLayerNorm {
  static constexpr std::string_view name = "add_layer_norm";
};

/// `op` with the parameters of `other` too, which replace any of the same name.
inline Op with_params(Op op, const Op& other) {
  for (const Param& param : other.params) {
    std::erase_if(op.params, [&](const Param& own) { return own.name == param.name; });
    op.params.push_back(param);
  }
  return op;
}

}  // namespace runner::ops
