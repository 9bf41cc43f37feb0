#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runner/ops_runner.h"

// The values of flags, and text for people. `flag` names the source in errors.
namespace runner::tools {

std::int64_t parse_integer(std::string_view digits, std::string_view flag, std::int64_t least);
/// Finite and not negative.
double parse_number(std::string_view digits, std::string_view flag);
/// "1,2,3", or as Python prints a list.
std::vector<std::int64_t> parse_ids(std::string_view list);
/// Each is "tokens=128" or "tokens=1..4096", or several of those with commas between.
DimRanges parse_dims(const std::vector<std::string>& settings);

/// Such as "512 B" or "1.5 MiB".
std::string format_bytes(std::size_t bytes);
/// Such as "batch=1, tokens=128".
std::string format_dims(const DimValues& dims);
/// Columns as wide as their widest cell. `alignments` has an 'l' or an 'r' for each.
std::string format_table(const std::vector<std::vector<std::string>>& rows,
                         std::string_view alignments);

void write_text_file(const std::string& path, std::string_view contents);

}  // namespace runner::tools
