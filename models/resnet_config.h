#pragma once

#include "runner/models/resnet.h"

namespace runner::models {

/// Throws if the sizes and names do not make a model.
void check_config(const ResNetConfig& config);

}  // namespace runner::models
