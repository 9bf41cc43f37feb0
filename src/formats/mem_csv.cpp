#include "runner/mem_csv.h"

#include <algorithm>
#include <array>
#include <optional>
#include <unordered_map>

#include "src/base/format.h"
#include "src/base/output_file.h"
#include "src/base/read_file.h"
#include "src/formats/csv_integers.h"
#include "src/formats/csv_rows.h"

namespace runner::mem {
namespace {

constexpr std::array<std::string_view, 4> column_names = {"id", "lower", "upper", "size"};
enum Column { id_column, lower_column, upper_column, size_column };

constexpr std::size_t max_file_bytes = std::size_t{256} << 20;
constexpr int max_title_lines = 1000;

using csv::Cells;

struct Header {
  int line = 0;
  char delimiter = ',';
  Cells names;
  std::array<std::size_t, column_names.size()> positions = {};
};

struct Row {
  int line = 0;
  std::array<std::string, column_names.size()> cells = {};
};

/// Short enough for a message, and cut between letters.
std::string excerpt(std::string_view letters) {
  std::size_t length = 60;
  if (letters.size() <= length) return std::string(letters);
  while (length > 0 && (letters[length] & 0xc0) == 0x80) --length;
  return std::string(letters.substr(0, length)) + "...";
}

bool is_named(std::string_view cell, std::string_view column) {
  if (cell.starts_with('#')) cell = csv::trim(cell.substr(1));
  return std::ranges::equal(
      cell, column, [](char a, char b) { return (a >= 'A' && a <= 'Z' ? a - 'A' + 'a' : a) == b; });
}

std::vector<std::string_view> missing_columns(const Cells& names) {
  std::vector<std::string_view> missing;
  for (const std::string_view column : column_names) {
    const auto matches = [&](const std::string& cell) { return is_named(cell, column); };
    if (std::ranges::none_of(names, matches)) missing.push_back(column);
  }
  return missing;
}

void locate_columns(Header& header, std::string_view name) {
  for (std::size_t column = 0; column < column_names.size(); ++column) {
    const auto matches = [&](const std::string& cell) {
      return is_named(cell, column_names[column]);
    };
    if (std::ranges::count_if(header.names, matches) > 1) {
      fail(Code::format, "{}:{}: two columns are named '{}'", name, header.line,
           column_names[column]);
    }
    header.positions[column] = std::ranges::find_if(header.names, matches) - header.names.begin();
  }
}

/// The first line that names every column. It also shows which delimiter the file uses.
Header take_header(std::string_view& rest, std::string_view name) {
  Header nearest;
  for (int line = 1; !rest.empty() && line <= max_title_lines; ++line) {
    const std::string letters(rest.substr(0, rest.find('\n')));
    rest.remove_prefix(std::min(letters.size() + 1, rest.size()));
    for (const char delimiter : csv::delimiters) {
      std::optional<csv::Row> row = csv::first_row(letters.c_str(), delimiter);
      if (!row) continue;
      Header header{.line = line, .delimiter = delimiter, .names = std::move(row->cells)};
      // A title may well mention the four names, but it has other words too.
      if (delimiter == ' ' && header.names.size() > column_names.size() + 1) continue;
      const std::size_t missing = missing_columns(header.names).size();
      if (missing == 0) {
        locate_columns(header, name);
        return header;
      }
      if (missing < missing_columns(nearest.names).size()) nearest = std::move(header);
    }
  }
  if (nearest.line == 0) {
    fail(Code::format, "{}: there is no header; the first row must be id,lower,upper,size", name);
  }
  fail(Code::format, "{}:{}: the header '{}' lacks: {}", name, nearest.line,
       excerpt(join(nearest.names, ",")), join(missing_columns(nearest.names)));
}

/// From `letters[at]` on.
std::vector<Row> read_rows(const std::string& letters, std::size_t at, const Header& header,
                           std::string_view name) {
  std::vector<Row> rows;
  for (int next_line = header.line + 1; at < letters.size();) {
    const int line = next_line++;
    const auto first = std::string_view(letters).substr(at, letters.find('\n', at) - at);
    // A comment's quotes need not pair up.
    if (first.starts_with('#') && first.find(header.delimiter) == first.npos) {
      at += first.size() + 1;
      continue;
    }
    std::optional<csv::Row> split = csv::first_row(&letters[at], header.delimiter);
    if (!split) {
      fail(Code::format, "{}:{}: a quote in '{}' is never closed, or opens in the middle of a cell",
           name, line, excerpt(first));
    }
    next_line += static_cast<int>(std::count(&letters[at], &letters[at + split->bytes], '\n'));
    at += split->bytes + 1;
    Cells& cells = split->cells;
    if (cells == header.names) continue;  // As in files that were joined end to end.
    while (!cells.empty() && cells.back().empty()) cells.pop_back();
    if (cells.empty() || (cells.size() == 1 && cells[0].starts_with('#'))) continue;
    if (cells.size() > header.names.size()) {
      fail(Code::format,
           "{}:{}: '{}' has {} cells, but the header has {}; quote any value that holds the "
           "delimiter",
           name, line, excerpt(join(cells, {&header.delimiter, 1})), cells.size(),
           header.names.size());
    }
    cells.resize(header.names.size());
    Row& row = rows.emplace_back(Row{.line = line});
    for (std::size_t column = 0; column < column_names.size(); ++column) {
      row.cells[column] = std::move(cells[header.positions[column]]);
    }
  }
  return rows;
}

Buffer to_buffer(const Row& row, const csv::IntegerReader& integers, std::string_view name) {
  const auto number = [&](Column column) {
    std::int64_t value = 0;
    if (const auto fault = integers.read(row.cells[column], value); !fault.empty()) {
      fail(Code::format, "{}:{}: {} '{}' {} (id '{}')", name, row.line, column_names[column],
           excerpt(row.cells[column]), fault, excerpt(row.cells[id_column]));
    }
    return value;
  };
  const Buffer buffer{number(lower_column), number(upper_column), number(size_column)};
  if (buffer.upper <= buffer.lower) {
    fail(Code::format, "{}:{}: upper {} must be greater than lower {}", name, row.line,
         buffer.upper, buffer.lower);
  }
  if (buffer.size < 0)
    fail(Code::format, "{}:{}: size {} is negative", name, row.line, buffer.size);
  return buffer;
}

/// Whether the last row sums up the others. A buffer that is merely named "total" does not.
bool ends_with_totals(std::span<const Row> rows, const csv::IntegerReader& integers) {
  constexpr std::string_view labels[] = {"", "total", "totals", "grand total", "sum"};
  if (rows.size() < 3) return false;
  const Row& last = rows.back();
  const auto labels_it = [&](std::string_view label) {
    return is_named(last.cells[id_column], label);
  };
  const auto sums_up = [&](Column column) {
    std::uint64_t balance = 0;
    for (const Row& row : rows) {
      std::int64_t value = 0;
      if (!integers.read(row.cells[column], value).empty()) return false;
      const auto amount = static_cast<std::uint64_t>(value);
      balance += &row == &last ? -amount : amount;
    }
    return balance == 0;
  };
  const auto blank_or_sum = [&](Column column) {
    return last.cells[column].empty() || sums_up(column);
  };
  return std::ranges::any_of(labels, labels_it) && sums_up(size_column) &&
         blank_or_sum(lower_column) && blank_or_sum(upper_column);
}

}  // namespace

Table parse_csv(std::string_view bytes, std::string_view name) {
  const std::string letters = csv::decode(bytes, name);
  std::string_view rest = letters;
  const Header header = take_header(rest, name);
  std::vector<Row> rows = read_rows(letters, letters.size() - rest.size(), header, name);

  csv::IntegerReader integers(header.delimiter);
  for (const Row& row : rows) {
    for (const Column column : {lower_column, upper_column, size_column})
      integers.observe(row.cells[column]);
  }
  if (ends_with_totals(rows, integers)) rows.pop_back();

  Table table;
  std::unordered_map<std::string_view, int> line_of_id;
  for (const Row& row : rows) {
    table.buffers.push_back(to_buffer(row, integers, name));
    const std::string& id = table.ids.emplace_back(row.cells[id_column]);
    if (id.empty()) fail(Code::format, "{}:{}: the id is empty", name, row.line);
    if (const auto [earlier, fresh] = line_of_id.emplace(row.cells[id_column], row.line); !fresh) {
      fail(Code::format, "{}:{}: id '{}' is already used on line {}", name, row.line, excerpt(id),
           earlier->second);
    }
  }
  for (std::size_t i = 0; i < header.names.size(); ++i) {
    if (!header.names[i].empty() && std::ranges::count(header.positions, i) == 0) {
      table.ignored_columns.push_back(header.names[i]);
    }
  }
  return table;
}

Table read_csv(const std::filesystem::path& path) {
  const std::string bytes = in_file(path, [&] { return read_whole_file(path, max_file_bytes); });
  return parse_csv(bytes, path.string());
}

std::string format_csv(const Table& table, const Solution& solution) {
  const std::size_t count = table.buffers.size();
  if (table.ids.size() != count || solution.offsets.size() != count) {
    fail(Code::argument, "csv: there are {} ids and {} offsets for {} buffers", table.ids.size(),
         solution.offsets.size(), count);
  }
  std::string result = "id,lower,upper,size,offset\n";
  for (std::size_t i = 0; i < count; ++i) {
    const auto& [lower, upper, size] = table.buffers[i];
    result +=
        text("{},{},{},{},{}\n", csv::quote(table.ids[i]), lower, upper, size, solution.offsets[i]);
  }
  return result;
}

void write_csv(const std::filesystem::path& path, const Table& table, const Solution& solution) {
  const std::string contents = format_csv(table, solution);
  OutputFile file(path);
  file.write(contents);
  file.commit();
}

}  // namespace runner::mem
