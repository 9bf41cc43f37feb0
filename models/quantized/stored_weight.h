#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "models/checkpoint.h"
#include "models/quantized/quantization_config.h"

namespace runner::models {

/// A quantised weight as a checkpoint has it. Its tensors' shapes are checked, and their data is
/// read only on request.
class StoredWeight {
 public:
  using Packing = QuantizationConfig::Packing;

  /// `name` is the one that the weight has when it is not quantised, such as "lm_head.weight".
  static std::optional<StoredWeight> find(const Checkpoint& checkpoint,
                                          const QuantizationConfig& config,
                                          const std::string& name);
  /// The names of all tensors that may be a part of this weight.
  static std::vector<std::string> parts_of(const std::string& name);
  /// The name of the weight whose values this tensor would hold.
  static std::string weight_of(const std::string& tensor);

  /// The rows of all experts count as those of one matrix.
  [[nodiscard]] std::int64_t rows() const {
    return TensorDesc(DType::u8, shape).numel() / columns();
  }
  [[nodiscard]] std::int64_t columns() const { return shape.back(); }
  [[nodiscard]] std::int64_t groups() const { return scales_.shape()[1]; }

  /// The group of each column.
  [[nodiscard]] std::vector<std::int32_t> column_groups() const;
  /// [rows, groups]
  [[nodiscard]] std::vector<float> scales() const;
  /// [rows, groups]. It is empty unless the values are int4.
  [[nodiscard]] std::vector<std::uint8_t> zero_points() const;

  std::string name;
  Shape shape;  ///< [out, in], or [experts, out, in].
  Packing packing = Packing::rows;
  /// Values of 4 bits, and those of 8 that are packed into words, are unsigned.
  Tensor values;
  int bits = 8;

 private:
  void read_words(const Checkpoint& checkpoint, const QuantizationConfig& config);
  void read_rows(const Checkpoint& checkpoint, const QuantizationConfig& config);
  void read_mxfp4(const Checkpoint& checkpoint);
  void set_scales(const Tensor& scales, const QuantizationConfig& config);
  [[nodiscard]] std::vector<std::uint8_t> stored_zero_points() const;
  /// Throws unless the part has this type and shape.
  void expect(std::string_view part, const Tensor& tensor, DType dtype, const Shape& sizes) const;

  Tensor scales_;  ///< [groups of rows, groups of columns], at any strides.
  std::int64_t group_rows_ = 1;
  std::int64_t group_columns_ = 1;
  std::optional<Tensor> zero_points_;
  int zero_point_offset_ = 0;
  std::optional<Tensor> column_groups_;
};

}  // namespace runner::models
