#pragma once

#if __has_include(<fmt/base.h>)
#include <fmt/base.h>
#else
#include <fmt/core.h>
#endif

#include <string>
#include <string_view>
#include <type_traits>

#include "runner/error.h"

// fmt's engine is compiled once, in format.cpp, with hidden symbols: builds stay quick and a
// host's own fmt cannot clash with it. Format through these functions, never through fmt::.
namespace runner {
namespace detail {

std::string vformat(fmt::string_view pattern, fmt::format_args arguments);

/// Enums and classes print through their to_string(), and paths through their string().
template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, const void*>) {
    return (value);
  } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
    return std::string_view(value);
  } else if constexpr (requires { value.string(); }) {
    return value.string();
  } else {
    return to_string(value);
  }
}

template <class T>
using Printable = std::remove_cvref_t<decltype(printable(std::declval<const T&>()))>;

template <class... Args>
std::string format_printable(fmt::string_view pattern, const Args&... arguments) {
  return detail::vformat(pattern, fmt::make_format_args(arguments...));
}

}  // namespace detail

template <class... Args>
using Pattern = fmt::format_string<detail::Printable<Args>...>;

template <class... Args>
std::string text(Pattern<Args...> pattern, const Args&... arguments) {
  return detail::format_printable(pattern, detail::printable(arguments)...);
}

template <class... Args>
[[noreturn]] void fail(Code code, Pattern<Args...> pattern, const Args&... arguments) {
  throw Error(code, text<Args...>(pattern, arguments...));
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string result;
  bool first = true;
  for (const auto& item : items) {
    if (!first) result += separator;
    result += text("{}", item);
    first = false;
  }
  return result;
}

}  // namespace runner
