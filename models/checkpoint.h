#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "runner/io.h"

namespace runner::models {

/// The other names under which a checkpoint may hold a tensor.
using Aliases = std::function<std::vector<std::string>(const std::string& name)>;

/// The tensors of a folder's model.safetensors, or of the shards that its index names.
WeightSource open_checkpoint(const std::filesystem::path& folder, Aliases aliases);

}  // namespace runner::models
