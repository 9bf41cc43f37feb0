#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace runner::test {

/// The root of the repository: where it was built, or else the current directory.
std::filesystem::path source_dir();
/// The folder of the running binary, and the libraries' folder beside it.
std::filesystem::path bin_dir();
std::filesystem::path lib_dir();
/// The folder of a checkpoint that `make test` downloads, such as "all-MiniLM-L6-v2", if present.
std::optional<std::filesystem::path> downloaded_model(std::string_view name);

std::string read_file(const std::filesystem::path& path);

/// A new, empty folder that is removed with this object.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }
  /// Writes a file, with the folders above it, and returns its path.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view contents) const;

 private:
  std::filesystem::path path_;
};

}  // namespace runner::test
