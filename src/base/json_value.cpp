#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "src/base/json.h"
#include "src/base/suggest.h"

namespace runner {
namespace {

// Beyond this a double no longer tells neighbouring integers apart.
constexpr double exact_integers = 0x1p53;
constexpr std::size_t quoted_letters = 60;

std::optional<double> spelled_number(const std::string* word) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (word == nullptr) return std::nullopt;
  if (*word == "inf" || *word == "+inf" || *word == "Infinity") return infinity;
  if (*word == "-inf" || *word == "-Infinity") return -infinity;
  if (*word == "nan" || *word == "NaN") return std::numeric_limits<double>::quiet_NaN();
  return std::nullopt;
}

std::string describe(const Json& json) {
  if (json.get_if<Json::Array>() != nullptr) return "a list";
  if (json.get_if<Json::Object>() != nullptr) return "an object";
  const auto* word = json.get_if<std::string>();
  return word != nullptr && word->size() > quoted_letters ? "a string" : compact(json);
}

}  // namespace

std::string Json::place() const { return line_ == 0 ? "" : text("line {}: ", line_); }

void Json::refuse_kind(std::string_view what, std::string_view expected) const {
  refuse(Code::format, "{} must be {}, not {}", what, expected, describe(*this));
}

bool Json::boolean(std::string_view what) const {
  if (const auto* value = get_if<bool>()) return *value;
  refuse_kind(what, "true or false");
}

std::int64_t Json::integer(std::string_view what) const {
  if (const auto* value = get_if<std::int64_t>()) return *value;
  const auto* real = get_if<double>();
  if (real != nullptr && std::abs(*real) < exact_integers && std::trunc(*real) == *real) {
    return static_cast<std::int64_t>(*real);
  }
  refuse_kind(what, "a 64-bit integer");
}

double Json::number(std::string_view what) const {
  if (const auto* value = get_if<double>()) return *value;
  if (const auto* value = get_if<std::int64_t>()) return static_cast<double>(*value);
  if (const auto value = spelled_number(get_if<std::string>())) return *value;
  refuse_kind(what, "a number");
}

const std::string& Json::string(std::string_view what) const {
  if (const auto* value = get_if<std::string>()) return *value;
  refuse_kind(what, "a string");
}

const Json::Array& Json::array(std::string_view what) const {
  if (const auto* value = get_if<Array>()) return *value;
  refuse_kind(what, "a list");
}

const Json::Object& Json::object(std::string_view what) const {
  if (const auto* value = get_if<Object>()) return *value;
  refuse_kind(what, "an object");
}

bool Json::spells_number() const { return spelled_number(get_if<std::string>()).has_value(); }

const Json* Json::find(std::string_view key) const {
  const auto* members = get_if<Object>();
  if (members == nullptr) return nullptr;
  const auto found = std::ranges::find(*members, key, &Member::key);
  return found == members->end() ? nullptr : &found->value;
}

const Json& Json::at(std::string_view key, std::string_view what) const {
  if (get_if<Object>() == nullptr) refuse_kind(what, "an object");
  if (const Json* value = find(key)) return *value;
  refuse(Code::format, "{} lacks the key '{}'", what, key);
}

void Json::allow_keys(std::initializer_list<std::string_view> known, std::string_view what) const {
  for (const auto& [key, value] : object(what)) {
    if (std::ranges::find(known, key) != known.end()) continue;
    value.refuse(Code::format, "{}: unknown key '{}'{}", what, key,
                 suggest(key, std::vector<std::string>(known.begin(), known.end())));
  }
}

}  // namespace runner
