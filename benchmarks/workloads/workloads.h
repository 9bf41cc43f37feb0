#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runner/runner.h"

namespace runner::workloads {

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

/// A graph with its inputs and states, on the device.
struct Instance {
  OpsRunner runner;
  TensorList inputs;
  TensorList states;
};

struct Workload {
  std::string name;
  DType dtype = DType::f32;  ///< What it is timed in.
  /// Builds it in that type or in f32, with another number of layers if that is given.
  std::function<Instance(const Context&, DType, std::optional<std::int64_t> layers)> build;
  /// What its unfused reference runs in. Quantised weights depend on the type that they come from.
  DType reference = DType::f32;
  bool has_fp8_inputs = false;

  /// For logits that have passed through up to 32 layers of random weights in bf16, and for f16.
  [[nodiscard]] double most_error() const { return dtype == DType::bf16 ? 8e-2 : 5e-3; }
};

std::vector<Workload> all_workloads();

/// One like those, at the sizes and in the format that the name gives, such as
/// "llama1b-decode-b7-c100-int4". The command's help has the forms.
std::optional<Workload> nearby_workload(std::string name);

}  // namespace runner::workloads
