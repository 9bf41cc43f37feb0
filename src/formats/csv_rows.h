#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace runner::csv {

/// A file's UTF-8 text, with no byte-order mark and with '\n' at the ends of lines.
std::string decode(std::string_view bytes, std::string_view name);

/// Without the spaces at its ends, unbreakable ones included.
std::string_view trim(std::string_view cell);

/// Removes the first row from `rest` and puts its trimmed, unquoted cells into `cells`. Returns
/// false if a quote is never closed. A delimiter of ' ' stands for any run of spaces.
bool take_row(std::string_view& rest, char delimiter, std::vector<std::string>& cells);

/// `cell`, in quotes if a reader would need them.
std::string quote(std::string_view cell);

}  // namespace runner::csv
