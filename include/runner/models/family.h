#pragma once

#include <cstdint>
#include <filesystem>

#include "runner/export.h"

namespace runner::models {

enum class Family : std::uint8_t { llama, bert, resnet, exported };

/// Which class loads this folder. Throws for a Hugging Face folder whose `model_type` is not built
/// in.
RUNNER_API Family read_family(const std::filesystem::path& folder);

}  // namespace runner::models
