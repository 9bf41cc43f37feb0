#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runner/runner.h"

namespace runner::workloads {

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
