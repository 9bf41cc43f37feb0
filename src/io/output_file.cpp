#include "io/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>
#include <utility>

#include "base/format.h"

namespace runner {

namespace fs = std::filesystem;

OutputFile::OutputFile(const fs::path& path) : target_(path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    descriptor_ = ::open(path.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    // Renaming over a link would replace the link and leave its target stale.
    if (const fs::path real = fs::canonical(path, error); !error) target_ = real;
    std::random_device entropy;
    temporary_ = target_.parent_path() / text(".opsrunner-{:08x}{:08x}", entropy(), entropy());
    descriptor_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  }
  if (descriptor_ < 0) refuse();
  if (fs::is_regular_file(status)) fs::permissions(temporary_, status.permissions(), error);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void OutputFile::write(const void* data, std::size_t bytes) {
  const auto* next = static_cast<const char*>(data);
  while (bytes > 0) {
    const ssize_t count = ::write(descriptor_, next, bytes);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) refuse();
    next += count;
    bytes -= static_cast<std::size_t>(count);
  }
}

void OutputFile::commit() {
  if (!temporary_.empty() && ::fsync(descriptor_) != 0) refuse();
  if (::close(std::exchange(descriptor_, -1)) != 0) refuse();
  if (!temporary_.empty() && std::rename(temporary_.c_str(), target_.c_str()) != 0) refuse();
  temporary_.clear();
}

void OutputFile::refuse() const {
  fail(Code::io, "{}: cannot write it: {}", target_, std::generic_category().message(errno));
}

}  // namespace runner
