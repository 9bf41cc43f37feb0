#pragma once

namespace runner::rewrite {

/// A score that is replaced by this or less, or has it added, gets no weight beside any other. It
/// takes in the least value of f16.
inline constexpr double most_hidden_score = -5e4;

}  // namespace runner::rewrite
