#include "src/formats/csv_integers.h"

#include <algorithm>
#include <charconv>
#include <string>

namespace runner::csv {
namespace {

constexpr std::string_view digits = "0123456789";

bool is_digits(std::string_view word) { return word.find_first_not_of(digits) == word.npos; }

/// Whether the only mark could be either kind, as in 2.000 or 1,024.
bool reads_both_ways(std::string_view cell) {
  cell.remove_prefix(std::min(cell.find_first_of(digits), cell.size()));
  const std::size_t mark = cell.find_first_not_of(digits);
  return mark <= 3 && cell.size() == mark + 4 && cell[0] != '0' &&
         (cell[mark] == '.' || cell[mark] == ',') && is_digits(cell.substr(mark + 1));
}

/// In a cell with a point or a comma, the last mark is the decimal one, unless it is repeated.
bool has_decimal_comma(std::string_view cell) {
  const char last = cell[cell.find_last_of(".,")];
  return (last == ',') == (std::ranges::count(cell, last) == 1);
}

/// Removes a mark only where it sets off groups of three digits.
std::string ungrouped(std::string whole) {
  for (const std::string_view mark : {",", ".", " ", "\u00a0", "\u202f", "'", "\u2019"}) {
    for (std::size_t tail = 3; tail <= 18 && whole.size() > tail + mark.size(); tail += 3) {
      const std::size_t at = whole.size() - tail - mark.size();
      if (whole.compare(at, mark.size(), mark) != 0) break;
      whole.erase(at, mark.size());
    }
  }
  return whole;
}

template <class T>
std::errc parse(std::string_view word, T& value) {
  if (word.starts_with('+') && !word.starts_with("+-")) word.remove_prefix(1);
  const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
  return end == word.end() ? error : std::errc::invalid_argument;
}

}  // namespace

void IntegerReader::observe(std::string_view cell) {
  if (cell.find_first_of(".,") == cell.npos) return;
  if (!reads_both_ways(cell)) {
    (has_decimal_comma(cell) ? decimal_comma_ : decimal_point_) = true;
  } else if (!cell.ends_with("000") && cell[cell.size() - 4] == (delimiter_ == ';' ? '.' : ',')) {
    // 1,024 is whole in one style only. That settles it if the delimiter suggests the same style.
    (delimiter_ == ';' ? decimal_comma_ : decimal_point_) = true;
  }
}

std::string_view IntegerReader::read(std::string_view cell, std::int64_t& value) const {
  if (cell.empty()) return "is empty";
  if (cell.starts_with('\'')) cell.remove_prefix(1);  // A spreadsheet's mark for text.
  bool comma = cell.find_first_of(".,") != cell.npos && has_decimal_comma(cell);
  if (reads_both_ways(cell)) {
    if (decimal_point_ == decimal_comma_) {
      return "is ambiguous: its mark may be a decimal or a thousands mark; write plain digits";
    }
    comma = decimal_comma_;
  }

  // The digits are shifted as text, because a double would round those beyond 2^53.
  const std::string_view mantissa = cell.substr(0, cell.find_first_of("eE"));
  const std::string_view whole = mantissa.substr(0, mantissa.find(comma ? ',' : '.'));
  const std::string_view fraction = mantissa.substr(std::min(whole.size() + 1, mantissa.size()));
  std::size_t exponent = 0;
  if (mantissa != cell && parse(cell.substr(mantissa.size() + 1), exponent) != std::errc()) {
    return "is not a number";
  }
  const std::errc error = parse(ungrouped(std::string(whole)).append(fraction, 0, exponent), value);
  if (error == std::errc::invalid_argument || !is_digits(fraction)) return "is not a number";
  if (exponent > fraction.size()) return "may have been rounded for display; write all its digits";
  if (fraction.find_first_not_of('0', exponent) != fraction.npos) return "is not a whole number";
  return error == std::errc() ? "" : "does not fit in 64 bits";
}

}  // namespace runner::csv
