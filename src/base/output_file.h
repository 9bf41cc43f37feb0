#pragma once

#include <cstddef>
#include <filesystem>
#include <string_view>

namespace runner {

/// Writes beside its target and renames on `commit`, so that readers see the old file or the whole
/// new one. A target that is no regular file, such as a pipe, is written directly.
class OutputFile {
 public:
  /// A new file gets these permissions, less the umask. One that is replaced keeps its own.
  explicit OutputFile(const std::filesystem::path& path, unsigned permissions = 0666);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(const void* data, std::size_t bytes);
  void write(std::string_view letters) { write(letters.data(), letters.size()); }
  void commit();

 private:
  [[noreturn]] void refuse() const;

  std::filesystem::path target_;
  std::filesystem::path temporary_;
  int descriptor_ = -1;
  bool unnamed_ = false;
};

}  // namespace runner
