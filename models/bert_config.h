#pragma once

#include "runner/models/bert.h"

namespace runner::models {

/// Throws if the sizes do not make a model.
void check_config(const BertConfig& config);

/// The op that `hidden_act` names. Throws if there is none.
Op activation(const BertConfig& config);

}  // namespace runner::models
