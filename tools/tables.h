#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "runner/dim.h"

// Text for people.
namespace runner::tools {

/// Such as "512 B" or "1.5 MiB".
std::string format_bytes(std::size_t bytes);
/// Such as "batch=1, tokens=128".
std::string format_dims(const DimValues& dims);
/// Columns as wide as their widest cell. `alignments` has an 'l' or an 'r' for each.
std::string format_table(const std::vector<std::vector<std::string>>& rows,
                         std::string_view alignments);

}  // namespace runner::tools
