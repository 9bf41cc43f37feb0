#pragma once

#include <string_view>

namespace runner {

/// A text file's contents, without a byte-order mark. Throws unless they are UTF-8.
std::string_view utf8_text(std::string_view bytes);

bool is_utf8(std::string_view bytes);

}  // namespace runner
