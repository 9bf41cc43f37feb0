#include "src/formats/csv_rows.h"

#define CSV_IO_NO_THREAD
#include <libfccp/csv.h>

#include <iomanip>
#include <sstream>

#include "src/base/read_file.h"
#include "src/base/utf8.h"

// fast-cpp-csv-parser's reader needs the number of columns when it is compiled, and allows no line
// break in a cell. Its quoting policy, which does the splitting, has neither limit.
namespace runner::csv {
namespace {

template <char Delimiter>
using Quoting = io::double_quote_escape<Delimiter, '"'>;

constexpr std::string_view spaces[] = {" ", "\t", "\u00a0", "\u202f", "\u200b", "\ufeff"};

template <char Delimiter>
std::optional<Cells> split(const std::string& row) {
  constexpr char stops[] = {Delimiter, '\n', '\0'};
  Cells cells;
  for (const char* next = row.c_str(); next <= row.c_str() + row.size();) {
    const char* const stop = Quoting<Delimiter>::find_next_column_end(next);
    std::string cell(trim({next, stop}));
    next = stop + 1;
    if (Delimiter == ' ' && cell.empty()) continue;
    // Two stray quotes would otherwise join the cells or the rows between them.
    if (!cell.starts_with('"') && cell.find_first_of(stops) != cell.npos) return std::nullopt;
    char* begin = cell.data();
    char* end = begin + cell.size();
    Quoting<Delimiter>::unescape(begin, end);
    cells.emplace_back(trim({begin, end}));
  }
  return cells;
}

}  // namespace

std::string decode(std::string_view bytes, std::string_view name) {
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("\xd0\xcf\x11\xe0")) {
    fail(Code::format, "{}: this is a workbook or an archive; save the sheet as CSV", name);
  }
  std::string_view rest = in_file(name, [&] { return utf8_text(bytes); });
  if (rest.ends_with('\x1a')) rest.remove_suffix(1);  // DOS's mark for the end of a file.
  std::string letters;
  letters.reserve(rest.size());
  for (char previous = 0; const char letter : rest) {
    if (letter != '\n' || previous != '\r') letters += letter == '\r' ? '\n' : letter;
    previous = letter;
  }
  return letters;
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

std::optional<Row> first_row(const char* letters, char delimiter) try {
  const std::string row(letters, Quoting<'\n'>::find_next_column_end(letters));
  std::optional<Cells> cells = delimiter == ','    ? split<','>(row)
                               : delimiter == ';'  ? split<';'>(row)
                               : delimiter == '\t' ? split<'\t'>(row)
                               : delimiter == '|'  ? split<'|'>(row)
                                                   : split<' '>(row);
  if (!cells) return std::nullopt;
  return Row{std::move(*cells), row.size()};
} catch (const io::error::escaped_string_not_closed&) {
  return std::nullopt;
}

std::string quote(std::string_view cell) {
  if (cell.find_first_of(",\"\r\n") == cell.npos) return std::string(cell);
  return (std::ostringstream() << std::quoted(cell, '"', '"')).str();
}

}  // namespace runner::csv
