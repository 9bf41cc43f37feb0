#pragma once

#include <cstdint>
#include <string>

#include "runner/runner.h"

namespace runner::tools {

/// Seeded random tensors. Values are drawn in `drawn`, and cast on the device if f32 is asked
/// for, so an f32 model gets exactly the values of a 16-bit one.
class RandomTensors {
 public:
  RandomTensors(const Context& context, DType drawn);

  /// The same name gives the same values.
  [[nodiscard]] Tensor normal(const std::string& name, const TensorDesc& desc, float mean,
                              float deviation) const;
  [[nodiscard]] Tensor token_ids(std::int64_t batch, std::int64_t tokens,
                                 std::int64_t vocabulary) const;
  /// Normal with a deviation of 0.02, around 1 for a norm's scale and around 0 otherwise.
  [[nodiscard]] WeightSource weights() const;

 private:
  Context context_;
  DType drawn_;
  OpsRunner widen_;
};

}  // namespace runner::tools
