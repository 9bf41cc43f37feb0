#pragma once

#include "runner/dim.h"

namespace runner {

/// The size to which two dynamic sizes broadcast: the greater, unless one is 0. Broadcasting the
/// result with either of them again leaves it as it is, so it does not grow from layer to layer.
Dim broadcast_dims(const Dim& a, const Dim& b);

}  // namespace runner
