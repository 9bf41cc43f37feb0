#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runner/io.h"

namespace runner::models {

/// The other names under which a checkpoint may hold a tensor.
using Aliases = std::function<std::vector<std::string>(const std::string& name)>;

/// The tensors of a folder's model.safetensors, or of the shards that its index names.
class Checkpoint {
 public:
  Checkpoint(std::filesystem::path folder, Aliases aliases);

  [[nodiscard]] std::optional<Tensor> find(const std::string& name) const;
  [[nodiscard]] std::vector<std::string> names() const;
  /// As a WeightSource.
  Tensor operator()(const std::string& name, const TensorDesc& desc) const;

 private:
  std::filesystem::path folder_;
  Aliases aliases_;
  std::map<std::string, SafetensorsFile, std::less<>> holders_;
};

}  // namespace runner::models
