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
  Json entry;
  std::filesystem::path folder;

  [[nodiscard]] DType dtype() const;
  /// Nothing if only its statistics were dumped.
  [[nodiscard]] std::optional<Tensor> values() const;
};

/// The folders of the runs at or below `folder`, by "runner/run".
std::map<std::string, std::filesystem::path> find_runs(const std::filesystem::path& folder);

/// A run's tensors that have statistics, in order, each where it first appears.
std::vector<DumpedTensor> read_run(const std::filesystem::path& folder);

}  // namespace runner::tools
