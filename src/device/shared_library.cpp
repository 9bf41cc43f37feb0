#include "src/device/shared_library.h"

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <cstdlib>
#include <utility>

#include "src/base/fork.h"
#include "src/base/format.h"

namespace runner {
namespace {

std::atomic<bool> closing = false;
/// The generation of the process in which a library set itself up, or 0.
std::atomic<std::uint32_t> set_up_in = 0;

}  // namespace

SharedLibrary::SharedLibrary(std::string title, const std::string& soname)
    : title_(std::move(title)),
      // The loader matches a soname against what is loaded before it searches any folder.
      handle_(dlopen(soname.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ != nullptr) return;
  const char* reason = dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps it by thread.
  problem_ = text("{} ({}) cannot be loaded: {}", title_, soname, reason != nullptr ? reason : "");
}

void SharedLibrary::reject(const std::string& why) {
  problem_ = text("{} at {} {}", title_, path(), why);
  handle_ = nullptr;
}

std::string SharedLibrary::path() const {
  link_map* map = nullptr;
  const bool known = loaded() && dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0;
  return known ? map->l_name : "";
}

void* SharedLibrary::handle() const {
  if (!loaded()) throw Error(Code::library, problem_);
  return handle_;
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = dlsym(handle(), name);
  if (address == nullptr) fail(Code::library, "{} at {} has no symbol {}", title_, path(), name);
  return address;
}

bool libraries_are_closing() {
  // A child of fork() must leave its parent's handles alone too.
  return closing || (set_up_in != 0 && set_up_in != process_generation());
}

void watch_for_exit() {
  set_up_in = process_generation();
  // Libraries finish loading their parts within the first few uses, and handlers are never freed.
  constexpr int most_handlers = 256;
  static std::atomic<int> handlers = 0;
  if (handlers < most_handlers && std::atexit([] { closing = true; }) == 0) ++handlers;
}

}  // namespace runner
