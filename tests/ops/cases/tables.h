#pragma once

#include <array>
#include <limits>
#include <string_view>

#include "ops/harness/op_case.h"
#include "runner/ops.h"

namespace runner::test {

using enum DType;

inline constexpr std::array floating_types{f32, f16, bf16};
inline constexpr std::array integer_types{i8, u8, i32, i64};
inline constexpr std::array all_types{f32, f16, bf16, f8e4m3, i8, u8, i32, i64, boolean};

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// Gives each floating type in turn, where a case is too costly to run in all three.
class TypeRota {
 public:
  DType next() { return floating_types[turn_++ % floating_types.size()]; }

 private:
  std::size_t turn_ = 0;
};

void linear_cases(Table& table);
void matmul_cases(Table& table);
void fused_cases(Table& table);
void convolution_cases(Table& table);
void fused_convolution_cases(Table& table);
void shortcut_cases(Table& table);
void depthwise_cases(Table& table);
void gemm_convolution_cases(Table& table);
void grouped_convolution_cases(Table& table);
void general_convolution_cases(Table& table);
void tiled_gemm_cases(Table& table);
void activation_step_cases(Table& table);
void row_region_cases(Table& table);
void score_cases(Table& table);
void pooling_cases(Table& table);
void resizing_cases(Table& table);
void channel_norm_cases(Table& table);
void quantised_cases(Table& table);
void layer_cases(Table& table);
void qkv_cases(Table& table);
void binary_cases(Table& table);
void unary_cases(Table& table);
void cast_cases(Table& table);
void chain_cases(Table& table);
void norm_cases(Table& table);
void softmax_cases(Table& table);
void argmax_cases(Table& table);
void embedding_cases(Table& table);
void decode_cases(Table& table);
void prefill_cases(Table& table);
void window_cases(Table& table);
void paged_cases(Table& table);
void ragged_cases(Table& table);
void paged_write_cases(Table& table);
void sample_cases(Table& table);
void kv_cache_cases(Table& table);
void rope_cases(Table& table);
void mask_cases(Table& table);
void view_cases(Table& table);
void math_cases(Table& table);
void reduction_cases(Table& table);
void indexing_cases(Table& table);
void bit_cases(Table& table);
void scan_cases(Table& table);
void detection_cases(Table& table);
void recurrent_cases(Table& table);
void expert_cases(Table& table);

struct TableEntry {
  std::string_view name;
  void (*fill)(Table&);
};

/// Each is one test on each device.
inline constexpr auto tables = std::to_array<TableEntry>({
    {"chain", chain_cases},
    {"binary", binary_cases},
    {"unary", unary_cases},
    {"cast", cast_cases},
    {"view", view_cases},
    {"math", math_cases},
    {"reduction", reduction_cases},
    {"indexing", indexing_cases},
    {"norm", norm_cases},
    {"softmax", softmax_cases},
    {"argmax", argmax_cases},
    {"embedding", embedding_cases},
    {"kv_cache", kv_cache_cases},
    {"rope", rope_cases},
    {"mask", mask_cases},
    {"linear", linear_cases},
    {"matmul", matmul_cases},
    {"fused", fused_cases},
    {"decode", decode_cases},
    {"quantised", quantised_cases},
    {"layer", layer_cases},
    {"qkv", qkv_cases},
    {"prefill", prefill_cases},
    {"convolution", convolution_cases},
    {"fused_convolution", fused_convolution_cases},
    {"shortcut", shortcut_cases},
    {"depthwise", depthwise_cases},
    {"gemm_convolution", gemm_convolution_cases},
    {"pooling", pooling_cases},
    {"resizing", resizing_cases},
    {"channel_norm", channel_norm_cases},
    {"window", window_cases},
    {"paged", paged_cases},
    {"ragged", ragged_cases},
    {"paged_write", paged_write_cases},
    {"sample", sample_cases},
    {"grouped_convolution", grouped_convolution_cases},
    {"general_convolution", general_convolution_cases},
    {"tiled_gemm", tiled_gemm_cases},
    {"activation_step", activation_step_cases},
    {"row_region", row_region_cases},
    {"score", score_cases},
    {"bit", bit_cases},
    {"scan", scan_cases},
    {"detection", detection_cases},
    {"recurrent", recurrent_cases},
    {"expert", expert_cases},
});

}  // namespace runner::test
