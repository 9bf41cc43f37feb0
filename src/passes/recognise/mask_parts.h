#pragma once

#include "src/passes/matcher/match.h"

// Rules that keep attention's mask from being written out for the whole batch. They are tried after
// those of masks.cpp, which lists them.
namespace runner::rewrite {

/// Gives attention one period of a mask that repeats along the batch, as that of shifted windows
/// does.
ValueId with_periodic_mask(Match& match);

/// Gives attention two masks in place of their combination, if one of them is the same for all
/// queries of a sequence and the other for all sequences.
ValueId with_two_masks(Match& match);

}  // namespace runner::rewrite
