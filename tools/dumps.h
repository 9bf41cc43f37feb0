#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runner/tensor.h"
#include "src/base/json.h"

// Reads what OPSRUNNER_DUMP wrote.
namespace runner::tools {

struct DumpedTensor {
  std::string name;
  std::string node;  ///< Its path and kernel.
  bool is_output = false;
  JsonField entry;
  std::filesystem::path folder;

  [[nodiscard]] DType dtype() const;
  /// Nothing if only its statistics were dumped.
  [[nodiscard]] std::optional<Tensor> values() const;
};

/// A tensor of one dump against the same tensor of another.
struct Comparison {
  std::string run;
  DumpedTensor tensor;
  std::string other_node;
  double error = 0;
  double tolerance = 0;
  std::string ended_dump{};  ///< The one that stops before this tensor, if any.

  [[nodiscard]] bool agrees() const { return error <= tolerance; }
};

/// The folders of the runs at or below `folder`, by "runner/run".
std::map<std::string, std::filesystem::path> find_runs(const std::filesystem::path& folder);

/// A run's tensors that have statistics, in order, each where it first appears.
std::vector<DumpedTensor> read_run(const std::filesystem::path& folder);

}  // namespace runner::tools
