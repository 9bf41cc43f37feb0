#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "runner/dim.h"

// Text for people.
namespace runner::tools {

/// A longer cell sticks out of its column, or else one long name would pad every row.
inline constexpr std::size_t widest_column = 200;

/// Such as "512 B" or "1.5 MiB".
std::string format_bytes(std::size_t bytes);
/// Such as "batch=1, tokens=128".
std::string format_dims(const DimValues& dims);
/// Columns as wide as their widest cell, apart from any very long one. `alignments` has an 'l' or
/// an 'r' for each. Control characters are escaped.
std::string format_table(std::vector<std::vector<std::string>> rows, std::string_view alignments);
/// Prints a remark on stderr, with control characters escaped.
void warn(std::string_view message);

}  // namespace runner::tools
