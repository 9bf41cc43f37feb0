#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace runner {

/// `bytes` as UTF-8 if they are UTF-16, which shows in a byte-order mark or in the zero half of a
/// first letter that is ASCII. Throws if such text is malformed.
std::optional<std::string> utf16_to_utf8(std::string_view bytes);

}  // namespace runner
