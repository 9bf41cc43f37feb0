#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "src/base/format.h"
#include "src/base/read_file.h"

namespace runner {

/// A JSON value that knows its line, so that errors can point at it. nlohmann/json does the
/// parsing, in json.cpp alone because it is slow to compile.
class Json {
 public:
  struct Member;
  using Array = std::vector<Json>;
  using Object = std::vector<Member>;  ///< In the file's order.

  // Defined below, where Member is complete.
  Json();
  template <std::integral T>
  Json(T value);
  Json(double value);
  Json(std::string value);
  Json(std::string_view value);
  Json(const char* value);
  Json(Array value);
  Json(Object value);

  template <class Range>
  static Json array_of(const Range& items) {
    return Array(items.begin(), items.end());
  }

  [[nodiscard]] bool is_null() const { return held_.index() == 0; }
  /// T is bool, std::int64_t, double, std::string, Array or Object.
  template <class T>
  [[nodiscard]] const T* get_if() const {
    return std::get_if<T>(&held_);
  }

  /// Each throws if the value is of another kind. `what` names it in the message.
  [[nodiscard]] bool boolean(std::string_view what) const;
  [[nodiscard]] std::int64_t integer(std::string_view what) const;
  /// Also takes the strings "inf", "-inf" and "nan".
  [[nodiscard]] double number(std::string_view what) const;
  [[nodiscard]] const std::string& string(std::string_view what) const;
  [[nodiscard]] const Array& array(std::string_view what) const;
  [[nodiscard]] const Object& object(std::string_view what) const;

  /// Whether this is one of the strings that `number` takes.
  [[nodiscard]] bool spells_number() const;
  /// Null if this is no object or lacks the key. Linear in the number of keys.
  [[nodiscard]] const Json* find(std::string_view key) const;
  /// Throws if this object, which `what` names, lacks the key.
  [[nodiscard]] const Json& at(std::string_view key, std::string_view what) const;
  /// Throws unless this is an object with no other keys than these.
  void allow_keys(std::initializer_list<std::string_view> known, std::string_view what) const;

  /// Throws, with this value's line before the message.
  template <class... Args>
  [[noreturn]] void refuse(Code code, Pattern<Args...> pattern, const Args&... arguments) const {
    throw Error(code, place() + text<Args...>(pattern, arguments...));
  }
  [[noreturn]] void refuse_kind(std::string_view what, std::string_view expected) const;
  /// Calls `work`, and puts this value's line and `what` before any Error that it throws.
  template <class Work>
  auto blame(std::string_view what, const Work& work) const {
    try {
      return work();
    } catch (const Error& error) {
      refuse(error.code(), "{}: {}", what, std::string_view(error.what()));
    }
  }

 private:
  friend class JsonBuilder;
  [[nodiscard]] std::string place() const;

  std::variant<std::monostate, bool, std::int64_t, double, std::string, Array, Object> held_;
  std::uint32_t line_ = 0;
};

struct Json::Member {
  std::string key;
  Json value;
};

inline Json::Json() = default;
template <std::integral T>
Json::Json(T value)
    : held_(static_cast<std::conditional_t<std::same_as<T, bool>, bool, std::int64_t>>(value)) {}
inline Json::Json(double value) : held_(value) {}
inline Json::Json(std::string value) : held_(std::move(value)) {}
inline Json::Json(std::string_view value) : held_(std::string(value)) {}
inline Json::Json(const char* value) : held_(std::string(value)) {}
inline Json::Json(Array value) : held_(std::move(value)) {}
inline Json::Json(Object value) : held_(std::move(value)) {}

/// Takes UTF-8, a byte-order mark and comments. Refuses a repeated key.
Json parse_json(std::string_view source);

/// A list or object that holds no list of objects goes on one line, unless it is the outermost.
/// Numbers that are not finite become the strings that `Json::number` takes.
std::string pretty(const Json& json);
std::string compact(const Json& json);

/// The message of an error does not name the file; see `in_file`.
Json read_json(const std::filesystem::path& path, std::size_t max_bytes);

}  // namespace runner
