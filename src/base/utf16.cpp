#include "src/base/utf16.h"

#include <array>
#include <cstdint>

#include "src/base/format.h"

namespace runner {
namespace {

void append_utf8(std::string& out, std::uint32_t letter) {
  constexpr std::array<std::uint32_t, 4> lead{0x00, 0xC0, 0xE0, 0xF0};
  unsigned more = 0;
  for (const std::uint32_t first : {0x80U, 0x800U, 0x10000U}) more += letter >= first ? 1 : 0;
  out += static_cast<char>(lead.at(more) | (letter >> (6 * more)));
  while (more-- > 0) out += static_cast<char>(0x80U | ((letter >> (6 * more)) & 0x3FU));
}

}  // namespace

std::optional<std::string> utf16_to_utf8(std::string_view bytes) {
  if (bytes.size() < 2) return std::nullopt;
  const bool little = bytes.starts_with("\xFF\xFE") || (bytes[0] != 0 && bytes[1] == 0);
  const bool big = bytes.starts_with("\xFE\xFF") || (bytes[0] == 0 && bytes[1] != 0);
  if (!little && !big) return std::nullopt;

  std::size_t next = 0;
  const auto malformed = [&] {
    fail(Code::format, "this is neither UTF-8 nor UTF-16 text (byte {})", next);
  };
  const auto take = [&] {
    if (next + 2 > bytes.size()) malformed();
    const std::uint32_t first = static_cast<unsigned char>(bytes[next++]);
    const std::uint32_t second = static_cast<unsigned char>(bytes[next++]);
    return little ? (second << 8U) | first : (first << 8U) | second;
  };
  std::string result;
  while (next < bytes.size()) {
    std::uint32_t letter = take();
    if (letter == 0) malformed();
    if ((letter & 0xF800U) == 0xD800) {
      const std::uint32_t low = take();
      if (letter >= 0xDC00 || (low & 0xFC00U) != 0xDC00) malformed();
      letter = 0x10000 + ((letter & 0x3FFU) << 10U) + (low & 0x3FFU);
    }
    append_utf8(result, letter);
  }
  return result;
}

}  // namespace runner
