#pragma once

#include <string>

namespace runner {

/// A library opened by name. It is never closed, since its objects may outlive any owner here.
class SharedLibrary {
 public:
  /// Takes the copy that the process has already loaded, if there is one. Never throws.
  SharedLibrary(std::string title, const std::string& soname);

  /// From now on it counts as missing. `why` completes "TITLE at PATH ...".
  void reject(const std::string& why);

  [[nodiscard]] bool loaded() const { return handle_ != nullptr; }
  [[nodiscard]] const std::string& title() const { return title_; }
  [[nodiscard]] const std::string& problem() const { return problem_; }
  [[nodiscard]] std::string path() const;

  /// Both throw Code::library, naming what is missing.
  [[nodiscard]] void* handle() const;
  [[nodiscard]] void* symbol(const char* name) const;

 private:
  std::string title_;
  std::string problem_;
  void* handle_ = nullptr;
};

/// True once the process is exiting far enough that a library's own statics may be gone. Its
/// handles must then be left alone.
bool libraries_are_closing();

/// Call after a library has set itself up: exit handlers run newest first, so the one that this
/// adds runs before that library's own.
void watch_for_exit();

}  // namespace runner
