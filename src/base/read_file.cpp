#include "src/base/read_file.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "src/base/format.h"

namespace runner {
namespace {

struct FileCloser {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};

[[noreturn]] void refuse_size(std::size_t max_bytes) {
  fail(Code::limit, "the file exceeds the limit of {} MiB", max_bytes >> 20U);
}

[[noreturn]] void refuse_access() {
  fail(Code::io, "cannot read it: {}", std::generic_category().message(errno));
}

}  // namespace

std::string read_whole_file(const std::filesystem::path& path, std::size_t max_bytes) {
  const std::unique_ptr<std::FILE, FileCloser> file(std::fopen(path.c_str(), "rbe"));
  if (!file) refuse_access();
  std::error_code no_size;
  const std::uintmax_t size = std::filesystem::file_size(path, no_size);
  if (size > max_bytes && !no_size) refuse_size(max_bytes);

  // A pipe has no size, so the limit is also watched on the way.
  std::string source;
  if (!no_size) source.reserve(size);
  std::array<char, 16384> chunk{};
  while (std::feof(file.get()) == 0) {
    const std::size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get());
    if (std::ferror(file.get()) != 0) refuse_access();
    if (source.size() + count > max_bytes) refuse_size(max_bytes);
    source.append(chunk.data(), count);
  }
  return source;
}

}  // namespace runner
