#include "src/formats/csv_rows.h"

#include <algorithm>
#include <bit>

#include "src/base/format.h"
#include "src/base/utf16.h"

namespace runner::csv {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view spaces[] = {" ", "\t", "\u00a0", "\u202f", "\u200b", "\ufeff"};

bool is_utf8(std::string_view bytes) {
  int owed = 0;
  for (const unsigned char byte : bytes) {
    const int ones = std::countl_one(byte);
    if ((ones == 1) != (owed > 0) || ones > 4) return false;
    owed = ones == 1 ? owed - 1 : std::max(ones - 1, 0);
  }
  return owed == 0;
}

std::string from_windows_1252(std::string_view bytes) {
  // Only the codes from 0x80 to 0x9f differ from Unicode's.
  constexpr std::u16string_view special = u"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ";
  static_assert(special.size() == 32);
  std::string wide = "\xff\xfe";
  for (const unsigned char byte : bytes) {
    const char16_t letter = byte >= 0x80 && byte < 0xa0 ? special[byte - 0x80] : byte;
    wide += {static_cast<char>(letter & 0xff), static_cast<char>(letter >> 8)};
  }
  return utf16_to_utf8(wide).value();
}

std::string to_utf8(std::string_view bytes, std::string_view name) {
  try {
    if (auto converted = utf16_to_utf8(bytes)) return std::move(*converted);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", name, error.what());
  }
  return is_utf8(bytes) ? std::string(bytes) : from_windows_1252(bytes);
}

/// Takes what lies between the quotes that `rest` starts with.
bool take_quoted(std::string_view& rest, std::string& cell) {
  for (;;) {
    const std::size_t close = rest.find('"', 1);
    if (close == rest.npos) return false;
    cell += rest.substr(1, close - 1);
    rest.remove_prefix(close + 1);
    if (!rest.starts_with('"')) return true;
    cell += '"';
  }
}

}  // namespace

std::string decode(std::string_view bytes, std::string_view name) {
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("\xd0\xcf\x11\xe0")) {
    fail(Code::format, "{}: this is a workbook or an archive; save the sheet as CSV", name);
  }
  const std::string letters = to_utf8(bytes, name);
  std::string_view rest = letters;
  if (rest.starts_with("\ufeff")) rest.remove_prefix(3);
  // Old tools pad a file with zeros or end it with Ctrl-Z.
  rest = rest.substr(0, rest.find_last_not_of("\0\x1a"sv) + 1);
  if (rest.find('\0') != rest.npos) fail(Code::format, "{}: this is not a text file", name);
  std::string result;
  result.reserve(rest.size());
  for (std::size_t i = 0; i < rest.size(); ++i) {
    if (rest[i] != '\r') {
      result += rest[i];
    } else if (!rest.substr(i + 1).starts_with('\n')) {
      result += '\n';
    }
  }
  return result;
}

std::string_view trim(std::string_view cell) {
  for (std::size_t before = 0; before != cell.size();) {
    before = cell.size();
    for (const std::string_view space : spaces) {
      if (cell.starts_with(space)) cell.remove_prefix(space.size());
      if (cell.ends_with(space)) cell.remove_suffix(space.size());
    }
  }
  return cell;
}

bool take_row(std::string_view& rest, char delimiter, std::vector<std::string>& cells) {
  cells.clear();
  const char stops[] = {delimiter, '\n'};
  for (bool more = true; more;) {
    while (rest.starts_with(' ')) rest.remove_prefix(1);
    std::string cell;
    if (rest.starts_with('"') && !take_quoted(rest, cell)) return false;
    const std::size_t stop = std::min(rest.find_first_of(stops, 0, 2), rest.size());
    cell += rest.substr(0, stop);
    cells.emplace_back(trim(cell));
    more = stop < rest.size() && rest[stop] == delimiter;
    rest.remove_prefix(std::min(stop + 1, rest.size()));
  }
  return true;
}

std::string quote(std::string_view cell) {
  if (cell.find_first_of(",\"\r\n") == cell.npos) return std::string(cell);
  std::string result = "\"";
  for (const char letter : cell) result.append(letter == '"' ? 2 : 1, letter);
  return result + '"';
}

}  // namespace runner::csv
