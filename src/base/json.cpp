#include "src/base/json.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>

#include "src/base/escape.h"
#include "src/base/suggest.h"
#include "src/base/trimmed.h"
#include "src/base/utf8.h"

namespace runner {
namespace {

// Values are copied and printed by recursion. This leaves room for graphs nested 64 deep.
constexpr std::size_t max_depth = 200;
constexpr std::size_t max_items = 1'000'000;
constexpr std::size_t max_value_items = 1 << 24;
constexpr std::size_t max_message = 200;
constexpr std::size_t quoted_letters = 60;
// Beyond this a double no longer tells neighbouring integers apart.
constexpr double exact_integers = 0x1p53;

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

/// Takes the parser's events twice. A tree needs many times the bytes of its text, so the first
/// pass only checks the limits. The second collects the values, which `Json::parse` would do in
/// time that is quadratic in an object's keys, and without their lines.
class Events {
 public:
  Events(std::string_view source, bool collects)
      : source_(source), collects_(collects), last_read_(source.data()), counted_(source.data()) {
    Json::sax_parse(Cursor{source.begin(), &last_read_}, Cursor{source.end(), &last_read_}, this,
                    Json::input_format_t::json, /*strict=*/true, /*ignore_comments=*/true);
  }

  Json root;
  std::vector<std::uint32_t> lines;  ///< Of each value, in the file's order.

  bool null() { return scalar(nullptr); }
  bool boolean(bool value) { return scalar(value); }
  bool number_integer(std::int64_t value) { return scalar(value); }
  bool number_unsigned(std::uint64_t value) {
    return std::in_range<std::int64_t>(value) ? scalar(static_cast<std::int64_t>(value))
                                              : scalar(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*spelling*/) { return scalar(value); }
  bool string(std::string& value) { return scalar(value); }
  static bool binary(Json::binary_t& /*value*/) { return false; }
  bool start_array(std::size_t /*size*/) { return open(true); }
  bool start_object(std::size_t /*size*/) { return open(false); }
  bool end_array() { return close(); }
  bool end_object() { return close(); }

  bool key(std::string& name) {
    key_ = name;
    if (!collects_) return true;
    if (!open_.back().keys.insert(name).second) {
      fail(Code::format, "line {}: the key '{}' appears twice", line(), name);
    }
    open_.back().members.emplace_back(name, nullptr);
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& token,
                   const Json::exception& error) {
    const std::string_view before = source_.substr(0, last_read_ - source_.data());
    const std::string_view rest = source_.substr(before.size());
    if (trimmed(before).ends_with(',') && (rest[0] == ']' || rest[0] == '}')) {
      fail(Code::format, "line {}: JSON allows no comma before '{}'", line(), rest[0]);
    }
    // Python's json module writes these bare.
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
  /// A list or an object that has not ended yet.
  struct Open {
    bool is_list = false;
    std::string name;
    std::uint32_t line = 0;
    std::size_t most = SIZE_MAX;
    std::size_t counted_in = 0;  ///< Its own depth, or that of the outermost list of a "value".
    std::size_t commas = 0;
    bool is_empty = true;
    Json::array_t items{};
    JsonMembers members{};
    std::set<std::string> keys{};
  };

  std::uint32_t line() {
    line_ += static_cast<std::uint32_t>(std::count(counted_, last_read_, '\n'));
    counted_ = last_read_;
    return line_;
  }

  void begin_value() {
    if (collects_) lines.push_back(line());
    if (open_.empty() || std::exchange(open_.back().is_empty, false)) return;
    if (Open& list = open_[open_.back().counted_in]; ++list.commas == list.most) {
      fail(Code::limit, "line {}: the list '{}' exceeds the limit of {} items", list.line,
           list.name, list.most);
    }
  }

  void add(Json value) {
    if (open_.empty()) {
      root = std::move(value);
    } else if (open_.back().is_list) {
      open_.back().items.push_back(std::move(value));
    } else {
      open_.back().members.back().second = std::move(value);
    }
  }

  bool scalar(const auto& value) {
    begin_value();
    if (collects_) add(value);
    return true;
  }

  bool open(bool is_list) {
    begin_value();
    if (open_.size() == max_depth) {
      fail(Code::limit, "line {}: lists and objects are nested more than {} deep", line(),
           max_depth);
    }
    Open next{is_list, key_.substr(0, quoted_letters), line(), SIZE_MAX, open_.size()};
    if (is_list) next.most = key_ == "value" ? max_value_items : max_items;
    if (is_list && !open_.empty() && open_[open_.back().counted_in].most == max_value_items) {
      next.counted_in = open_.back().counted_in;
    }
    open_.push_back(std::move(next));
    return true;
  }

  bool close() {
    Open done = std::move(open_.back());
    open_.pop_back();
    if (collects_)
      add(done.is_list ? Json(std::move(done.items)) : object_of(std::move(done.members)));
    return true;
  }

  std::string_view source_;
  bool collects_;
  const char* last_read_;
  const char* counted_;
  std::uint32_t line_ = 1;
  std::string key_;
  std::vector<Open> open_;
};

/// Adds the values that precede `wanted` in the file to `count`. Returns whether it is in `json`.
bool count_until(const Json& json, const Json* wanted, std::size_t& count) {
  if (&json == wanted) return true;
  ++count;
  return json.is_structured() && std::any_of(json.begin(), json.end(), [&](const Json& item) {
           return count_until(item, wanted, count);
         });
}

/// `dump` would write them as null.
void spell_non_finite(Json& json) {
  if (json.is_structured()) {
    for (Json& item : json) spell_non_finite(item);
  } else if (json.is_number_float() && !std::isfinite(json.get<double>())) {
    json = std::isnan(json.get<double>()) ? "nan" : json.get<double>() > 0 ? "inf" : "-inf";
  }
}

std::string dumped(Json& json, int indent) {
  spell_non_finite(json);
  try {
    return escape_controls_in_json(json.dump(indent));
  } catch (const Json::type_error&) {
    const std::string marked = json.dump(-1, ' ', false, Json::error_handler_t::replace);
    const std::size_t start = std::max(marked.find("\ufffd"), quoted_letters) - quoted_letters;
    fail(Code::format, "JSON cannot hold a name that is not UTF-8, in {}",
         marked.substr(start, 2 * quoted_letters));
  }
}

}  // namespace

Json object_of(JsonMembers members) {
  return Json::object_t(std::move_iterator(members.begin()), std::move_iterator(members.end()));
}

std::string compact(Json json) { return dumped(json, -1); }
std::string pretty(Json json) { return dumped(json, 2) + '\n'; }

std::optional<double> spelled_number(std::string_view word) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (word == "inf" || word == "+inf" || word == "Infinity") return infinity;
  if (word == "-inf" || word == "-Infinity") return -infinity;
  if (word == "nan" || word == "NaN") return std::numeric_limits<double>::quiet_NaN();
  return std::nullopt;
}

struct JsonField::File {
  Json root;
  std::vector<std::uint32_t> lines;
};

JsonField parse_json(std::string_view source) {
  source = utf8_text(source);
  if (source.empty()) fail(Code::format, "it is empty");
  const Events checked(source, /*collects=*/false);
  Events events(source, /*collects=*/true);
  const auto file = std::make_shared<JsonField::File>();
  file->root = std::move(events.root);
  file->lines = std::move(events.lines);
  return {file, file->root};
}

JsonField read_json(const std::filesystem::path& path, std::size_t max_bytes) {
  return parse_json(read_whole_file(path, max_bytes));
}

bool JsonField::is_null() const { return value_->is_null(); }
bool JsonField::is_boolean() const { return value_->is_boolean(); }
bool JsonField::is_integer() const { return value_->is_number_integer(); }
bool JsonField::is_float() const { return value_->is_number_float(); }
bool JsonField::is_string() const { return value_->is_string(); }
bool JsonField::is_array() const { return value_->is_array(); }
bool JsonField::is_object() const { return value_->is_object(); }

bool JsonField::boolean(std::string_view what) const {
  if (!is_boolean()) refuse_kind(what, "true or false");
  return value_->get<bool>();
}

std::int64_t JsonField::integer(std::string_view what) const {
  const auto is_whole = [](double real) {
    return std::abs(real) < exact_integers && std::trunc(real) == real;
  };
  if (is_integer() || (is_float() && is_whole(number(what)))) return value_->get<std::int64_t>();
  refuse_kind(what, "a 64-bit integer");
}

double JsonField::number(std::string_view what) const {
  if (value_->is_number()) return value_->get<double>();
  if (const auto value = is_string() ? spelled_number(string(what)) : std::nullopt) return *value;
  refuse_kind(what, "a number");
}

std::string JsonField::string(std::string_view what) const {
  if (!is_string()) refuse_kind(what, "a string");
  return value_->get<std::string>();
}

std::vector<JsonField> JsonField::array(std::string_view what) const {
  if (!is_array()) refuse_kind(what, "a list");
  std::vector<JsonField> items;
  items.reserve(value_->size());
  for (const Json& item : *value_) items.push_back({file_, item});
  return items;
}

std::vector<std::pair<std::string, JsonField>> JsonField::object(std::string_view what) const {
  if (!is_object()) refuse_kind(what, "an object");
  std::vector<std::pair<std::string, JsonField>> members;
  members.reserve(value_->size());
  for (const auto& [key, item] : value_->get_ref<const Json::object_t&>()) {
    members.emplace_back(key, JsonField(file_, item));
  }
  return members;
}

std::optional<JsonField> JsonField::find(std::string_view key) const {
  const auto found = value_->find(key);
  if (found == value_->end()) return std::nullopt;
  return JsonField(file_, *found);
}

JsonField JsonField::at(std::string_view key, std::string_view what) const {
  if (!is_object()) refuse_kind(what, "an object");
  if (auto value = find(key)) return std::move(*value);
  refuse(Code::format, "{} lacks the key '{}'", what, key);
}

void JsonField::allow_keys(std::initializer_list<std::string_view> known,
                           std::string_view what) const {
  for (const auto& [key, value] : object(what)) {
    if (std::ranges::find(known, key) != known.end()) continue;
    value.refuse(Code::format, "{}: unknown key '{}'{}", what, key,
                 suggest(key, std::vector<std::string>(known.begin(), known.end())));
  }
}

std::string JsonField::dump() const { return compact(*value_); }

void JsonField::refuse_kind(std::string_view what, std::string_view expected) const {
  const bool is_long = is_string() && string(what).size() > quoted_letters;
  refuse(Code::format, "{} must be {}, not {}", what, expected,
         is_array()    ? "a list"
         : is_object() ? "an object"
         : is_long     ? "a string"
                       : dump());
}

std::uint32_t JsonField::line() const {
  std::size_t before = 0;
  count_until(file_->root, value_, before);
  return file_->lines.at(before);
}

}  // namespace runner
