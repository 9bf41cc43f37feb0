#include <cctype>
#include <charconv>
#include <cmath>

#include "runner/dim.h"
#include "src/base/format.h"
#include "src/core/dim_algebra.h"

namespace runner {
namespace {

constexpr int max_nesting = 128;
constexpr std::size_t max_source_letters = 8192;

class DimParser {
 public:
  explicit DimParser(std::string_view source) : source_(source), rest_(source) {}

  Dim parse() {
    if (source_.size() > max_source_letters) {
      fail(Code::limit, "a size's expression is above the limit of {} letters", max_source_letters);
    }
    Dim result = sum();
    skip_blanks();
    if (!rest_.empty()) refuse("an operator (+ - * // %)");
    return result;
  }

 private:
  Dim sum() {
    for (Dim total = product();;) {
      if (take("+")) {
        total = total + product();
      } else if (take("-")) {
        total = total - product();
      } else {
        return total;
      }
    }
  }

  Dim product() {
    for (Dim total = factor();;) {
      if (take("*")) {
        total = total * factor();
      } else if (take("//")) {
        total = total / factor();
      } else if (take("%")) {
        total = total % factor();
      } else {
        return total;
      }
    }
  }

  Dim factor() {
    if (++depth_ > max_nesting) {
      fail(Code::limit, "a size's expression nests deeper than {}", max_nesting);
    }
    Dim result;
    if (take("-")) {
      result = 0 - factor();
    } else if (take("(")) {
      result = sum();
      expect(")");
    } else {
      result = word();
    }
    --depth_;
    return result;
  }

  Dim word() {
    std::size_t length = 0;
    while (length < rest_.size() && is_word_letter(rest_[length])) ++length;
    if (length == 0) refuse("a number or a name");
    const std::string_view letters = rest_.substr(0, length);
    if (std::isdigit(static_cast<unsigned char>(letters[0])) != 0) {
      std::int64_t value = 0;
      const auto [end, error] = std::from_chars(letters.begin(), letters.end(), value);
      if (error != std::errc() || end != letters.end()) refuse("a 64-bit integer");
      rest_.remove_prefix(length);
      return value;
    }
    rest_.remove_prefix(length);
    if (letters == "scale" && take("(")) return scaled();
    if (letters != "min" && letters != "max") return DimAlgebra::name(letters);
    expect("(");
    Dim result = sum();
    while (take(",")) result = letters == "min" ? min(result, sum()) : max(result, sum());
    expect(")");
    return result;
  }

  /// What follows "scale(".
  Dim scaled() {
    const Dim size = sum();
    expect(",");
    const double multiplier = positive_number();
    const double divisor = take(",") ? positive_number() : 1;
    expect(")");
    return DimAlgebra::scaled(size, multiplier, divisor);
  }

  double positive_number() {
    skip_blanks();
    double value = 0;
    const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), value);
    if (error != std::errc() || !std::isfinite(value) || value <= 0) refuse("a positive number");
    rest_.remove_prefix(end - rest_.begin());
    return value;
  }

  /// Bytes above ASCII count as letters, so names may be in any language.
  static bool is_word_letter(unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c >= 0x80;
  }

  void skip_blanks() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool take(std::string_view token) {
    skip_blanks();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) refuse(text("'{}'", token));
  }

  [[noreturn]] void refuse(std::string_view wanted) const {
    fail(Code::argument, "bad size '{}': expected {} at column {}", source_, wanted,
         source_.size() - rest_.size() + 1);
  }

  std::string_view source_;
  std::string_view rest_;
  int depth_ = 0;
};

}  // namespace

Dim Dim::parse(std::string_view source) { return DimParser(source).parse(); }

}  // namespace runner
