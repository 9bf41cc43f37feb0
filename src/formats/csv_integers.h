#pragma once

#include <cstdint>
#include <string_view>

namespace runner::csv {

/// Reads whole numbers as spreadsheets format them. Whether "1.000" is one or a thousand depends on
/// the rest of the file, so every cell is observed before any is read.
class IntegerReader {
 public:
  explicit IntegerReader(char delimiter) : delimiter_(delimiter) {}

  void observe(std::string_view cell);

  /// Sets `value` and returns nothing, or returns the fault as a phrase such as "is empty".
  [[nodiscard]] std::string_view read(std::string_view cell, std::int64_t& value) const;

 private:
  char delimiter_;
  bool decimal_point_ = false;  ///< Some cell makes sense only in the style of 1,234.0.
  bool decimal_comma_ = false;  ///< Some cell makes sense only in the style of 1.234,0.
};

}  // namespace runner::csv
