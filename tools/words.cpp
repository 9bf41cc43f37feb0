#include "tools/words.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "src/base/format.h"
#include "src/base/trimmed.h"

namespace runner::tools {
namespace {

std::vector<std::string_view> split(std::string_view list, char separator) {
  std::vector<std::string_view> items;
  for (std::size_t start = 0; start <= list.size();) {
    const std::size_t end = std::min(list.find(separator, start), list.size());
    items.push_back(trimmed(list.substr(start, end - start)));
    start = end + 1;
  }
  return items;
}

template <class T>
bool parse_whole(std::string_view digits, T& value) {
  digits = trimmed(digits);
  const auto [end, problem] = std::from_chars(digits.begin(), digits.end(), value);
  return problem == std::errc() && end == digits.end();
}

}  // namespace

std::int64_t parse_integer(std::string_view digits, std::string_view flag, std::int64_t least) {
  std::int64_t value = 0;
  if (!parse_whole(digits, value) || value < least) {
    fail(Code::argument, "{}: '{}' is not an integer from {} to 2^63 - 1", flag, digits, least);
  }
  return value;
}

double parse_number(std::string_view digits, std::string_view flag) {
  double value = 0;
  if (!parse_whole(digits, value) || !std::isfinite(value) || value < 0) {
    fail(Code::argument, "{}: '{}' is not a number of at least 0", flag, digits);
  }
  return value;
}

std::vector<std::int64_t> parse_ids(std::string_view list) {
  list = trimmed(list);
  if (list.starts_with('[') && list.ends_with(']')) list = trimmed(list.substr(1, list.size() - 2));
  if (list.ends_with(',')) list.remove_suffix(1);
  if (list.empty()) fail(Code::argument, "--ids: a prompt needs at least one id");
  const bool commas = list.find(',') != std::string_view::npos;
  std::vector<std::int64_t> ids;
  for (const std::string_view item : split(list, commas ? ',' : ' ')) {
    if (commas || !item.empty()) ids.push_back(parse_integer(item, "--ids", 0));
  }
  return ids;
}

DimRanges parse_dims(const std::vector<std::string>& settings) {
  DimRanges ranges;
  for (const std::string& list : settings) {
    for (const std::string_view setting : split(list, ',')) {
      const std::vector<std::string_view> sides = split(setting, '=');
      if (sides.size() != 2 || sides[0].empty()) {
        fail(Code::argument, "--dim: '{}' is not of the form tokens=128", setting);
      }
      const std::string flag = text("--dim {}", sides[0]);
      const std::size_t dots = sides[1].find("..");
      const std::int64_t least = parse_integer(sides[1].substr(0, dots), flag, 0);
      const std::int64_t greatest = dots == std::string_view::npos
                                        ? least
                                        : parse_integer(sides[1].substr(dots + 2), flag, least);
      if (!ranges.emplace(sides[0], DimRange{least, greatest}).second) {
        fail(Code::argument, "{} is given twice", flag);
      }
    }
  }
  return ranges;
}

}  // namespace runner::tools
