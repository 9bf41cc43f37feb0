#include "src/base/escape.h"

#include <utf8.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "src/base/format.h"

namespace runner {
namespace {

struct Character {
  std::uint32_t code = 0;
  std::size_t bytes = 0;  ///< 0 if they are not UTF-8; `code` is then the first byte.
};

Character first_of(std::string_view words) {
  const auto lead = static_cast<unsigned char>(words[0]);
  if (lead < 0x80) return {lead, 1};
  const std::string_view longest = words.substr(0, 4);
  const auto* next = longest.begin();
  if (utf8::find_invalid(next, longest.end()) == next) return {lead};
  const std::uint32_t code = utf8::unchecked::next(next);
  return {code, static_cast<std::size_t>(next - longest.begin())};
}

bool is_control(std::uint32_t code) {
  // The last two are no characters at all, and XML refuses them.
  constexpr std::array<std::pair<std::uint32_t, std::uint32_t>, 7> ranges{{{0, 0x1F},
                                                                           {0x7F, 0x9F},
                                                                           {0x61C, 0x61C},
                                                                           {0x200E, 0x200F},
                                                                           {0x2028, 0x202E},
                                                                           {0x2066, 0x2069},
                                                                           {0xFFFE, 0xFFFF}}};
  if (code >= ' ' && code <= '~') return false;
  return std::ranges::any_of(
      ranges, [&](const auto& range) { return code >= range.first && code <= range.second; });
}

template <class Spell>
std::string escape(std::string_view words, std::string_view kept, const Spell& spell) {
  std::string result;
  result.reserve(words.size());
  while (!words.empty()) {
    const Character next = first_of(words);
    if (next.bytes > 0 && (!is_control(next.code) || kept.find(words[0]) != kept.npos)) {
      result.append(words, 0, next.bytes);
    } else {
      result += spell(next);
    }
    words.remove_prefix(std::max<std::size_t>(next.bytes, 1));
  }
  return result;
}

std::string spelled_in_json(const Character& next) { return text("\\u{:04x}", next.code); }

}  // namespace

std::string escape_controls(std::string_view words, std::string_view kept) {
  return escape(words, kept, [](const Character& next) {
    return next.bytes > 1 ? spelled_in_json(next) : text("\\x{:02x}", next.code);
  });
}

std::string escape_controls_in_json(std::string_view json) {
  return escape(json, "\n", spelled_in_json);
}

}  // namespace runner
