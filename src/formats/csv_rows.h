#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace runner::csv {

using Cells = std::vector<std::string>;

/// A space stands for any run of spaces.
inline constexpr std::array delimiters{',', ';', '\t', '|', ' '};

struct Row {
  Cells cells;            ///< Trimmed and unquoted.
  std::size_t bytes = 0;  ///< Up to the line break that ends the row.
};

/// A file's UTF-8 text, with no byte-order mark and with '\n' at the ends of lines.
std::string decode(std::string_view bytes, std::string_view name);

/// Without the spaces at its ends, unbreakable ones included.
std::string_view trim(std::string_view cell);

/// Nothing if a quote is never closed, or opens in the middle of a cell and closes in another.
std::optional<Row> first_row(const char* letters, char delimiter);

/// `cell`, in quotes if a reader would need them.
std::string quote(std::string_view cell);

}  // namespace runner::csv
