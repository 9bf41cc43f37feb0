#pragma once

#include <cstdint>
#include <optional>

#include "runner/context.h"
#include "runner/op_def.h"

namespace runner {

/// A new tensor of seeded, bounded values. If it has a `use`, whose limit must be static, they are
/// valid for that; lengths are then full and positions the last ones, which is the most work.
/// Offsets share the limit out evenly.
Tensor synthetic_tensor(const Context& context, const TensorDesc& desc,
                        const std::optional<IndexUse>& use, std::uint64_t seed);

}  // namespace runner
