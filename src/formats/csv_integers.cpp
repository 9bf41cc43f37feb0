#include "src/formats/csv_integers.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>

namespace runner::csv {
namespace {

constexpr std::string_view all_digits = "0123456789";
constexpr std::string_view group_marks[] = {" ", "\u00a0", "\u202f", "\u2009", "'", "\u2019", "_"};

/// A cell as one style of writing numbers takes it.
struct Reading {
  std::int64_t value = 0;
  std::string_view fault = {};  ///< Why a well-formed number is of no use.

  bool operator==(const Reading&) const = default;
};

bool take(std::string_view& rest, std::string_view prefix) {
  if (!rest.starts_with(prefix)) return false;
  rest.remove_prefix(prefix.size());
  return true;
}

std::string_view take_digits(std::string_view& rest) {
  const std::string_view digits = rest.substr(0, rest.find_first_not_of(all_digits));
  rest.remove_prefix(digits.size());
  return digits;
}

/// The digits before the decimal mark. Groups have three, but India's inner groups have two.
std::optional<std::string> take_whole_part(std::string_view& rest, std::string_view group_mark) {
  std::string digits(take_digits(rest));
  if (digits.empty()) return std::nullopt;
  const bool may_group = digits.size() <= 3 && digits[0] != '0';
  std::size_t last = 3;
  while (take(rest, group_mark) ||
         std::ranges::any_of(group_marks, [&](auto mark) { return take(rest, mark); })) {
    const std::string_view group = take_digits(rest);
    last = group.size();
    if (!may_group || last < 2 || last > 3) return std::nullopt;
    digits += group;
  }
  return last == 3 ? std::optional(digits) : std::nullopt;
}

std::optional<Reading> parse(std::string_view rest, bool decimal_comma) {
  take(rest, "'");  // A spreadsheet's mark for a number kept as text.
  const bool negative = take(rest, "-") || take(rest, "\u2212");
  if (!negative) take(rest, "+");
  auto digits = take_whole_part(rest, decimal_comma ? "." : ",");
  if (!digits) return std::nullopt;
  std::string_view fraction = take(rest, decimal_comma ? "," : ".") ? take_digits(rest) : "";
  std::size_t exponent = 0;
  if (take(rest, "e") || take(rest, "E")) {
    take(rest, "+");
    const std::string_view power = take_digits(rest);
    if (std::from_chars(power.data(), power.data() + power.size(), exponent).ec != std::errc()) {
      return std::nullopt;
    }
  }
  if (!rest.empty()) return std::nullopt;

  if (exponent > fraction.size()) {
    return Reading{.fault = "may have been rounded for display; write all its digits"};
  }
  *digits += fraction.substr(0, exponent);
  fraction.remove_prefix(exponent);
  if (fraction.find_first_not_of('0') != fraction.npos) {
    return Reading{.fault = "is not a whole number"};
  }
  if (negative) digits->insert(0, 1, '-');
  Reading reading;
  const char* const end = digits->data() + digits->size();
  if (std::from_chars(digits->data(), end, reading.value).ec != std::errc()) {
    reading.fault = "does not fit in 64 bits";
  }
  return reading;
}

bool has_mark(std::string_view cell) { return cell.find_first_of(".,") != cell.npos; }

}  // namespace

void IntegerReader::observe(std::string_view cell) {
  if (!has_mark(cell)) return;
  const auto point = parse(cell, false);
  const auto comma = parse(cell, true);
  if (point && comma) {
    // 1,024 is whole in one style only. That settles it if the delimiter suggests the same style.
    if (delimiter_ == ';') {
      decimal_comma_ |= comma->fault.empty() && !point->fault.empty();
    } else {
      decimal_point_ |= point->fault.empty() && !comma->fault.empty();
    }
  } else {
    decimal_point_ |= point.has_value();
    decimal_comma_ |= comma.has_value();
  }
}

std::string_view IntegerReader::read(std::string_view cell, std::int64_t& value) const {
  if (cell.empty()) return "is empty";
  auto reading = parse(cell, false);
  if (const auto other = has_mark(cell) ? parse(cell, true) : std::nullopt) {
    const bool known = decimal_point_ != decimal_comma_;
    const bool plainly_grouped =
        delimiter_ == ',' && !decimal_comma_ && cell.find('.') == cell.npos;
    if (!reading || (known && decimal_comma_)) {
      reading = other;
    } else if (!known && !plainly_grouped && *reading != *other) {
      return "is ambiguous: its mark may be a decimal or a thousands mark; write plain digits";
    }
  }
  if (!reading) return "is not a number";
  value = reading->value;
  return reading->fault;
}

}  // namespace runner::csv
