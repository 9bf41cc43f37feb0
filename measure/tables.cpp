#include "measure/tables.h"

#include <algorithm>
#include <array>
#include <iostream>

#include "src/base/escape.h"
#include "src/base/format.h"

namespace runner::tools {

std::string format_bytes(std::size_t bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB"};
  auto amount = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < units.size(); ++unit) amount /= 1024;
  return text("{:.4g} {}", amount, units.at(unit));
}

std::string format_dims(const DimValues& dims) {
  std::vector<std::string> items;
  for (const auto& [name, size] : dims) items.push_back(text("{}={}", name, size));
  return join(items);
}

std::string format_table(std::vector<std::vector<std::string>> rows, std::string_view alignments) {
  std::vector<std::size_t> widths(alignments.size());
  for (auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      row[i] = escape_controls(row[i]);
      if (row[i].size() <= widest_column) widths[i] = std::max(widths.at(i), row[i].size());
    }
  }
  std::string table;
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      line += alignments[i] == 'r' ? text("{:>{}}  ", row[i], widths[i])
                                   : text("{:<{}}  ", row[i], widths[i]);
    }
    table.append(line, 0, line.find_last_not_of(' ') + 1).append("\n");
  }
  return table;
}

void warn(std::string_view message) {
  std::cerr << "opsrunner: " << escape_controls(message) << '\n';
}

}  // namespace runner::tools
