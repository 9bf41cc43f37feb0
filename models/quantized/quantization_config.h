#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace runner::models {

/// What a checkpoint's tensors do not tell of their format. The bits, the groups and which layers
/// are quantised follow from each layer's own tensors, since they may differ among layers.
struct QuantizationConfig {
  /// compressed-tensors and the fp8 formats keep a weight's `rows` as they are.
  enum class Packing : std::uint8_t { rows, gptq, awq, mxfp4 };

  Packing packing = Packing::rows;
  /// The columns and the rows that share a scale. They settle a last group that is cut short.
  std::int64_t group_columns = 0;
  std::int64_t group_rows = 0;
  int zero_point_offset = 0;  ///< GPTQ's first format stores each zero point less 1.
  bool has_fp8_inputs = false;
  /// Whether every quantised layer must have these.
  bool has_zero_points = false;
  bool has_column_groups = false;
};

/// From config.json. Nothing if the model is not quantised. Refuses an unknown variant by name.
std::optional<QuantizationConfig> read_quantization_config(const std::filesystem::path& folder);

}  // namespace runner::models
