#pragma once

#include "runner/models/llama.h"

namespace runner::models {

/// A quantised checkpoint is refused unless the caller goes on to load it as one.
LlamaConfig read_llama_config(const std::filesystem::path& folder, bool may_be_quantized);
/// Throws if the sizes do not make a model.
void check_config(const LlamaConfig& config);

}  // namespace runner::models
