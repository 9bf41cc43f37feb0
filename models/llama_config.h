#pragma once

#include "runner/models/llama.h"

namespace runner::models {

/// Throws if the sizes do not make a model.
void check_config(const LlamaConfig& config);

}  // namespace runner::models
