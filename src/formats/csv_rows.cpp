#include "src/formats/csv_rows.h"

#include <algorithm>

#include "src/base/format.h"
#include "src/base/read_file.h"
#include "src/base/utf8.h"

namespace runner::csv {
namespace {

constexpr std::string_view spaces[] = {" ", "\t", "\u00a0", "\u202f", "\u200b", "\ufeff"};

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
  std::string_view rest = in_file(name, [&] { return utf8_text(bytes); });
  if (rest.ends_with('\x1a')) rest.remove_suffix(1);  // DOS's mark for the end of a file.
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
