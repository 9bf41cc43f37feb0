#pragma once

#include <atomic>
#include <type_traits>

#include "runner/device.h"
#include "src/device/shared_library.h"

namespace runner {

/// Opens the library on first use.
const SharedLibrary& nvidia_library(Library library);

/// For tests: hears of each call that returns a status. Unless it answers 0, the call is not made,
/// and gives that status.
inline std::atomic<int (*)(Library, const char* function)> stub_interceptor = nullptr;

/// Stands for a library's function, and finds it on the first call.
template <Library library, class Function>
class Stub;

template <Library library, class Result, class... Parameters>
class Stub<library, Result(Parameters...)> {
 public:
  explicit constexpr Stub(const char* name) : name_(name) {}

  Result operator()(Parameters... arguments) const {
    if constexpr (std::is_enum_v<Result>) {
      if (const auto intercept = stub_interceptor.load(std::memory_order_relaxed)) {
        if (const int status = intercept(library, name_)) return static_cast<Result>(status);
      }
    }
    void* address = address_.load(std::memory_order_acquire);
    if (address == nullptr) {
      address = nvidia_library(library).symbol(name_);
      address_.store(address, std::memory_order_release);
    }
    return reinterpret_cast<Result (*)(Parameters...)>(address)(arguments...);
  }

 private:
  const char* name_;
  mutable std::atomic<void*> address_ = nullptr;
};

}  // namespace runner

/// Defines `runner::stub::function` with the signature that the installed header gives it.
/// The second step expands the name, which the header may have mapped to a versioned one.
#define RUNNER_STUB(library, function) RUNNER_STUB_EXPANDED(library, function)
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name that is being declared.
#define RUNNER_STUB_EXPANDED(library, function)                                            \
  namespace runner::stub {                                                                 \
  inline constinit const Stub<Library::library, decltype(::function)> function{#function}; \
  }
// NOLINTEND(bugprone-macro-parentheses)
