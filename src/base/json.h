#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "src/base/format.h"
#include "src/base/read_file.h"

// <nlohmann/json.hpp> is slow to compile, so only the sources that write JSON include it. Those
// that read JSON go through JsonField.
namespace runner {

using Json = nlohmann::ordered_json;
using JsonMembers = std::vector<std::pair<std::string, Json>>;

/// An object of many members, whose keys must differ. Json's own insertion searches all keys.
Json object_of(JsonMembers members);

/// These write a number that is not finite as "inf", "-inf" or "nan", escape the characters that
/// escape.h describes, and refuse a string that is not UTF-8.
std::string compact(Json json);
std::string pretty(Json json);

/// The number that a string such as "-inf" stands for.
std::optional<double> spelled_number(std::string_view word);

/// Points at a value in a parsed file, which it keeps alive. Its errors give the value's line.
class JsonField {
 public:
  [[nodiscard]] bool is_null() const;
  [[nodiscard]] bool is_boolean() const;
  [[nodiscard]] bool is_integer() const;
  [[nodiscard]] bool is_float() const;
  [[nodiscard]] bool is_string() const;
  [[nodiscard]] bool is_array() const;
  [[nodiscard]] bool is_object() const;

  /// Each throws if the value is of another kind. `what` names it in the message.
  [[nodiscard]] bool boolean(std::string_view what) const;
  [[nodiscard]] std::int64_t integer(std::string_view what) const;
  /// Also takes the strings that `spelled_number` does.
  [[nodiscard]] double number(std::string_view what) const;
  [[nodiscard]] std::string string(std::string_view what) const;
  [[nodiscard]] std::vector<JsonField> array(std::string_view what) const;
  /// In the file's order.
  [[nodiscard]] std::vector<std::pair<std::string, JsonField>> object(std::string_view what) const;

  /// Nothing if this is no object or lacks the key. Linear in the number of keys.
  [[nodiscard]] std::optional<JsonField> find(std::string_view key) const;
  /// Throws if this object, which `what` names, lacks the key.
  [[nodiscard]] JsonField at(std::string_view key, std::string_view what) const;
  /// Throws unless this is an object with no other keys than these.
  void allow_keys(std::initializer_list<std::string_view> known, std::string_view what) const;

  /// As `compact` writes it.
  [[nodiscard]] std::string dump() const;

  /// Throws, with this value's line before the message.
  template <class... Args>
  [[noreturn]] void refuse(Code code, Pattern<Args...> pattern, const Args&... arguments) const {
    fail(code, "line {}: {}", line(), text<Args...>(pattern, arguments...));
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
  struct File;
  friend JsonField parse_json(std::string_view source);

  JsonField(std::shared_ptr<const File> file, const Json& value)
      : file_(std::move(file)), value_(&value) {}
  /// Linear in the size of the file.
  [[nodiscard]] std::uint32_t line() const;

  std::shared_ptr<const File> file_;
  const Json* value_;
};

/// Takes UTF-8, a byte-order mark and comments. Refuses a repeated key, and lists and nesting
/// beyond the limits in docs/reference/graph-files.md.
JsonField parse_json(std::string_view source);

/// The message of an error does not name the file; see `in_file`.
JsonField read_json(const std::filesystem::path& path, std::size_t max_bytes);

}  // namespace runner
