#pragma once

#include <filesystem>

#include "runner/logit_rules.h"

namespace runner::models {

struct GenerationConfig {
  LogitRules::Ids eos_token_ids{};
  std::optional<std::int64_t> decoder_start_token_id{};
  LogitRules logit_rules{};
};

/// Like transformers, it reads generation_config.json, and takes the rules from config.json only if
/// the folder has no such file. The ids of config.json also stand if that file does not mention
/// them.
GenerationConfig read_generation_config(const std::filesystem::path& folder);

}  // namespace runner::models
