#pragma once

#include <optional>
#include <span>
#include <string>

#include "models/quantized/repacker.h"
#include "runner/quantize.h"

namespace runner::models {

/// A checkpoint whose weights may be quantised. They go by the names that they would have
/// otherwise.
class QuantizedCheckpoint {
 public:
  /// Some rows of a weight.
  struct Rows {
    std::string name;
    Share rows;
  };

  QuantizedCheckpoint(const Context& context, Checkpoint checkpoint,
                      std::optional<QuantizationConfig> config);

  [[nodiscard]] std::optional<StoredWeight> stored(const std::string& name) const;
  /// One part's rows after another's, in these columns. `shape` is [out, in] or [experts, out, in].
  /// Nothing if a part is not quantised, or if the parts do not make one quantised tensor.
  std::optional<QuantizedWeight> joined(std::span<const Rows> parts, Share columns,
                                        const Shape& shape, DType dtype);
  /// Any tensor. One that is quantised is dequantised, to this type and on the CPU.
  Tensor plain(const std::string& name, DType dtype);

 private:
  Context context_;
  Checkpoint checkpoint_;
  std::optional<QuantizationConfig> config_;
  Repacker repack_;
};

}  // namespace runner::models
