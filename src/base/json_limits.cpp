#include "src/base/json_limits.h"

#include <algorithm>
#include <vector>

#include "src/base/format.h"

namespace runner {
namespace {

constexpr std::size_t most_items = 1'000'000;
constexpr std::size_t most_elements = 1 << 24;
constexpr std::size_t most_depth = 1000;

struct Open {
  std::string_view key{};
  std::size_t start = 0;
  std::size_t most = SIZE_MAX;
  std::size_t commas = 0;
  std::size_t counted_in = 0;  ///< Itself, or the outermost list of a "value".
};

/// The last letter of the string or the comment that starts at `at`.
std::size_t end_of(std::string_view source, std::size_t at) {
  if (source[at] == '"') {
    for (++at; at < source.size() && source[at] != '"'; ++at) at += source[at] == '\\' ? 1 : 0;
    return at;
  }
  const bool block = source.substr(at).starts_with("/*");
  const std::size_t end = block ? source.find("*/", at + 2) : source.find_first_of("\r\n", at);
  return std::min(end, source.size()) + (block ? 1 : 0);
}

}  // namespace

void refuse_long_lists(std::string_view source) {
  if (source.size() < 2 * most_items) return;
  std::vector<Open> open(1);
  std::string_view key;
  for (std::size_t at = 0; at < source.size() && open.size() < most_depth; ++at) {
    const char letter = source[at];
    if (letter == ',') {
      Open& list = open[open.back().counted_in];
      if (++list.commas < list.most) continue;
      fail(Code::limit, "line {}: the list '{}' exceeds the limit of {} items",
           1 + std::count(source.begin(), source.begin() + list.start, '\n'),
           list.key.substr(0, 100), list.most);
    }
    if (letter == '"' || letter == '/') {
      const std::size_t end = end_of(source, at);
      if (letter == '"') key = source.substr(at + 1, end - at - 1);
      at = end;
    } else if (letter == '{') {
      open.push_back({.counted_in = open.size()});
    } else if (letter == '[') {
      const std::size_t outer = open.back().counted_in;
      open.push_back({key, at, key == "value" ? most_elements : most_items, 0,
                      open[outer].most == most_elements ? outer : open.size()});
    } else if ((letter == ']' || letter == '}') && open.size() > 1) {
      open.pop_back();
    }
  }
}

}  // namespace runner
