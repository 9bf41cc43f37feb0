#include "src/base/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>
#include <utility>

#include "src/base/format.h"

namespace runner {

namespace fs = std::filesystem;

constexpr const char* descriptors = "/proc/self/fd";

OutputFile::OutputFile(const fs::path& path, unsigned permissions) : target_(path) {
  std::error_code error;
  struct stat old{};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  const bool replaces = exists && S_ISREG(old.st_mode);
  if (replaces) {
    // Renaming asks only the folder, and so would replace a file that is write-protected.
    if (::faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0 && errno == EACCES) refuse();
    permissions = S_IRUSR | S_IWUSR;
  }
  if (exists && !replaces) {
    descriptor_ = ::open(path.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    // Renaming over a link would replace the link and leave its target stale.
    if (const fs::path real = fs::canonical(path, error); !error) target_ = real;
    std::random_device entropy;
    temporary_ = target_.parent_path() / text(".opsrunner-{:08x}{:08x}", entropy(), entropy());
    // Without a name until it is whole, where the file system allows, so that a kill leaves
    // nothing.
    if (::access(descriptors, X_OK) == 0) {
      descriptor_ = ::open((temporary_.parent_path() / ".").c_str(),
                           O_WRONLY | O_TMPFILE | O_CLOEXEC, permissions);
    }
    unnamed_ = descriptor_ >= 0;
    if (!unnamed_) {
      descriptor_ =
          ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions);
    }
  }
  if (descriptor_ < 0) refuse();
  if (!replaces) return;
  // What the old file's group was allowed must not pass to another group.
  const bool same_group = ::fchown(descriptor_, old.st_uid, old.st_gid) == 0 ||
                          ::fchown(descriptor_, static_cast<uid_t>(-1), old.st_gid) == 0;
  ::fchmod(descriptor_, old.st_mode & (same_group ? ACCESSPERMS : S_IRWXU | S_IRWXO));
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
  if (unnamed_ && ::linkat(AT_FDCWD, text("{}/{}", descriptors, descriptor_).c_str(), AT_FDCWD,
                           temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    refuse();
  }
  if (::close(std::exchange(descriptor_, -1)) != 0) refuse();
  if (!temporary_.empty() && std::rename(temporary_.c_str(), target_.c_str()) != 0) refuse();
  temporary_.clear();
}

void OutputFile::refuse() const {
  fail(Code::io, "{}: cannot write it: {}", target_, std::generic_category().message(errno));
}

}  // namespace runner
