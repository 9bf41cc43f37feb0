#pragma once

#include <filesystem>

#include "runner/models/llama.h"

namespace runner::models {

/// Fills in the end-of-sequence ids and the logit rules. Like transformers, it takes them from
/// generation_config.json, and from config.json only if the folder has no such file. The ids
/// of config.json also stand if that file does not mention any.
void read_generation_config(const std::filesystem::path& folder, LlamaConfig& config);

}  // namespace runner::models
