#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace runner {

/// The tail of an error about an unknown word: "; did you mean 'x'?" if a known word is near,
/// otherwise the known words themselves if they are few.
std::string suggest(std::string_view word, const std::vector<std::string>& known);

}  // namespace runner
