#include "src/base/json.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>

#include "src/base/escape.h"
#include "src/base/json_limits.h"
#include "src/base/utf8.h"

namespace runner {
namespace {

// Values are copied and destroyed by recursion. This leaves room for graphs nested 64 deep.
constexpr std::size_t max_depth = 200;
constexpr std::size_t max_message = 200;

/// Hands the parser its letters and notes how far it has come, which its events do not tell.
struct Cursor {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  const char* next;
  const char** last_read;

  reference operator*() const {
    *last_read = next;
    return *next;
  }
  Cursor& operator++() {
    ++next;
    return *this;
  }
  bool operator==(const Cursor& other) const { return next == other.next; }
};

}  // namespace

/// Turns nlohmann's events into a Json.
class JsonBuilder {
 public:
  Json parse(std::string_view source) {
    source_ = source;
    counted_ = last_read_ = source.data();
    nlohmann::json::sax_parse(
        Cursor{counted_, &last_read_}, Cursor{counted_ + source.size(), &last_read_}, this,
        nlohmann::json::input_format_t::json, /*strict=*/true, /*ignore_comments=*/true);
    return std::move(root_);
  }

  bool null() { return add({}); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) {
    const bool fits = value <= std::uint64_t{std::numeric_limits<std::int64_t>::max()};
    return fits ? add(value) : add(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*spelling*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(nlohmann::json::binary_t& /*value*/) { return false; }
  bool start_array(std::size_t /*size*/) { return open(Json::Array()); }
  bool start_object(std::size_t /*size*/) { return open(Json::Object()); }
  bool key(std::string& name) {
    std::get<Json::Object>(open_.back().held_).push_back({std::move(name), {}});
    return true;
  }
  bool end_array() { return close(); }
  bool end_object() {
    refuse_repeats(std::get<Json::Object>(open_.back().held_));
    return close();
  }
  bool parse_error(std::size_t /*position*/, const std::string& token,
                   const nlohmann::json::exception& error) {
    if (follows_comma() && (*last_read_ == ']' || *last_read_ == '}')) {
      fail(Code::format, "line {}: JSON allows no comma before '{}'", line(), *last_read_);
    }
    // Python's json module writes these bare.
    const std::string_view rest = source_.substr(last_read_ - source_.data());
    if (rest.starts_with("NaN") || rest.starts_with("Infinity") || rest.starts_with("inf")) {
      fail(Code::format, R"(line {}: a number that is not finite needs quotes, as in "-inf")",
           line());
    }
    // Its messages read "[id] parse error at <place>: syntax error while parsing <x> - <cause>".
    std::string_view cause = error.what();
    const std::size_t dash = cause.find(" - ");
    cause.remove_prefix(dash != std::string_view::npos ? dash + 3 : cause.find("] ") + 2);
    if (token.size() > max_message) cause = cause.substr(0, cause.find("; last read"));
    fail(Code::format, "line {}: not valid JSON: {}", line(), cause.substr(0, 2 * max_message));
  }

 private:
  std::uint32_t line() {
    line_ += static_cast<std::uint32_t>(std::count(counted_, last_read_, '\n'));
    counted_ = last_read_;
    return line_;
  }

  [[nodiscard]] bool follows_comma() const {
    const std::string_view before = source_.substr(0, last_read_ - source_.data());
    const std::size_t last = before.find_last_not_of(" \t\r\n");
    return last != std::string_view::npos && before[last] == ',';
  }

  bool add(Json value) {
    if (value.line_ == 0) value.line_ = line();
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (auto* items = std::get_if<Json::Array>(&open_.back().held_)) {
      items->push_back(std::move(value));
    } else {
      std::get<Json::Object>(open_.back().held_).back().value = std::move(value);
    }
    return true;
  }

  bool open(Json value) {
    value.line_ = line();
    if (open_.size() == max_depth) {
      value.refuse(Code::limit, "lists and objects are nested more than {} deep", max_depth);
    }
    open_.push_back(std::move(value));
    return true;
  }

  bool close() {
    Json value = std::move(open_.back());
    open_.pop_back();
    return add(std::move(value));
  }

  void refuse_repeats(const Json::Object& members) {
    sorted_.clear();
    for (const Json::Member& member : members) sorted_.emplace_back(member.key, &member.value);
    std::sort(sorted_.begin(), sorted_.end());
    for (std::size_t i = 1; i < sorted_.size(); ++i) {
      const auto& [name, value] = sorted_[i];
      if (name == sorted_[i - 1].first) {
        value->refuse(Code::format, "the key '{}' appears twice", name);
      }
    }
  }

  std::string_view source_;
  const char* last_read_ = nullptr;
  const char* counted_ = nullptr;
  std::uint32_t line_ = 1;
  std::vector<Json> open_;
  std::vector<std::pair<std::string_view, const Json*>> sorted_;
  Json root_;
};

Json parse_json(std::string_view source) {
  source = utf8_text(source);
  if (source.empty()) fail(Code::format, "it is empty");
  refuse_long_lists(source);
  return JsonBuilder().parse(source);
}

namespace {

std::string quote(const std::string& word) {
  try {
    return escape_controls_in_json(nlohmann::json(word).dump());
  } catch (const nlohmann::json::type_error&) {
    fail(Code::format, "JSON cannot hold {}, which is not UTF-8",
         nlohmann::json(word).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace));
  }
}

std::string scalar(const Json& json) {
  if (const auto* word = json.get_if<std::string>()) return quote(*word);
  if (const auto* integer = json.get_if<std::int64_t>()) return std::to_string(*integer);
  if (const auto* truth = json.get_if<bool>()) return *truth ? "true" : "false";
  const auto* real = json.get_if<double>();
  if (real == nullptr) return "null";
  if (std::isnan(*real)) return R"("nan")";
  if (std::isinf(*real)) return *real > 0 ? R"("inf")" : R"("-inf")";
  return nlohmann::json(*real).dump();
}

bool holds_list_of_objects(const Json& json) {
  if (const auto* items = json.get_if<Json::Array>()) {
    return !items->empty() && items->front().get_if<Json::Object>() != nullptr;
  }
  const auto* members = json.get_if<Json::Object>();
  return members != nullptr && std::ranges::any_of(*members, [](const Json::Member& member) {
           return holds_list_of_objects(member.value);
         });
}

/// Without an indent, everything goes on one line.
void write(std::string& out, const Json& json, std::optional<std::size_t> indent) {
  const auto* items = json.get_if<Json::Array>();
  const auto* members = json.get_if<Json::Object>();
  if (items == nullptr && members == nullptr) {
    out += scalar(json);
    return;
  }
  const std::size_t count = items != nullptr ? items->size() : members->size();
  if (count == 0 || (indent > 0U && !holds_list_of_objects(json))) indent.reset();
  const auto inner = indent ? std::optional(*indent + 2) : std::nullopt;
  out += items != nullptr ? '[' : '{';
  for (std::size_t i = 0; i < count; ++i) {
    if (i > 0) out += inner ? "," : ", ";
    if (inner) out.append("\n").append(*inner, ' ');
    if (members != nullptr) out.append(quote((*members)[i].key)).append(": ");
    write(out, items != nullptr ? (*items)[i] : (*members)[i].value, inner);
  }
  if (indent) out.append("\n").append(*indent, ' ');
  out += items != nullptr ? ']' : '}';
}

}  // namespace

std::string pretty(const Json& json) {
  std::string out;
  write(out, json, 0);
  return out + '\n';
}

std::string compact(const Json& json) {
  std::string out;
  write(out, json, std::nullopt);
  return out;
}

Json read_json(const std::filesystem::path& path, std::size_t max_bytes) {
  return parse_json(read_whole_file(path, max_bytes));
}

}  // namespace runner
