#pragma once

#include <cstdint>
#include <filesystem>

#include "runner/export.h"

namespace runner::models {

enum class Family : std::uint8_t { llama, bert, resnet };

/// Which class loads this Hugging Face folder. Throws if its `model_type` is not supported.
RUNNER_API Family read_family(const std::filesystem::path& folder);

}  // namespace runner::models
