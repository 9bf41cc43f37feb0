#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runner/ops_runner.h"

// The values of flags. `flag` names the source in errors.
namespace runner::tools {

std::int64_t parse_integer(std::string_view digits, std::string_view flag, std::int64_t least);
/// Finite and not negative.
double parse_number(std::string_view digits, std::string_view flag);
/// "1,2,3", or as Python prints a list.
std::vector<std::int64_t> parse_ids(std::string_view list);
/// Each is "tokens=128" or "tokens=1..4096", or several of those with commas between.
DimRanges parse_dims(const std::vector<std::string>& settings);

}  // namespace runner::tools
