#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "runner/export.h"
#include "runner/mem_solver.h"

/// The memory solver's problems and solutions as CSV: `id,lower,upper,size` in, and the same with
/// `offset` out.
namespace runner::mem {

struct Table {
  std::vector<std::string> ids;  ///< One for each buffer, in UTF-8.
  std::vector<Buffer> buffers;
  std::vector<std::string> ignored_columns = {};  ///< The header's other names, for a warning.
};

/// Takes a file's bytes as spreadsheets save them; docs/internals/memory.md lists the forms.
/// Whatever is malformed or ambiguous throws an Error that gives `name`, the line and the value.
RUNNER_API Table parse_csv(std::string_view bytes, std::string_view name = "csv");
RUNNER_API Table read_csv(const std::filesystem::path& path);

/// Plain UTF-8 with commas, in the order of the table's rows.
RUNNER_API std::string format_csv(const Table& table, const Solution& solution);

/// A reader of `path` sees the old file or the whole new one.
RUNNER_API void write_csv(const std::filesystem::path& path, const Table& table,
                          const Solution& solution);

}  // namespace runner::mem
