#pragma once

namespace runner::rewrite {

/// A score that is replaced by this or less, or has it added, gets no weight beside any other. It
/// takes in the least value of f16.
inline constexpr double most_hidden_score = -5e4;

/// Added in f32, it rounds any score away, so a row of such scores gets equal weights.
inline constexpr double absorbing_bias = -1e30;

}  // namespace runner::rewrite
