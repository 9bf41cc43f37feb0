#pragma once

#include <string_view>

namespace runner {

/// Refuses a list of more than a million items, or a "value" of more than 2^24 in all. A parsed
/// item takes twenty times the bytes of its text, so this looks first, and builds nothing.
/// Whatever else is wrong is left for the parser to name.
void refuse_long_lists(std::string_view source);

}  // namespace runner
