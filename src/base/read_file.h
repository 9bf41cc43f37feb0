#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

#include "src/base/format.h"

namespace runner {

/// It may be a pipe. The errors leave it to the caller to name the file.
std::string read_whole_file(const std::filesystem::path& path, std::size_t max_bytes);

/// Calls `work`, and puts `path` before any Error that it throws.
template <class Work>
auto in_file(const std::filesystem::path& path, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", path, std::string_view(error.what()));
  }
}

}  // namespace runner
