#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace runner {

/// A cache key: bytes that are compared whole. Each part says where it ends, so different
/// sequences of parts give different keys.
class KeyWriter {
 public:
  explicit KeyWriter(std::string& key) : key_(&key) {}

  KeyWriter& number(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7U) key_->push_back(static_cast<char>(value | 0x80U));
    key_->push_back(static_cast<char>(value));
    return *this;
  }

  KeyWriter& word(std::string_view value) {
    number(value.size());
    key_->append(value);
    return *this;
  }

  template <class Range>
  KeyWriter& numbers(const Range& values) {
    number(values.size());
    for (const auto value : values) number(value);
    return *this;
  }

 private:
  std::string* key_;
};

/// Reads back what a KeyWriter wrote. Past the end it gives zeros and empty words.
class KeyReader {
 public:
  explicit KeyReader(std::string_view bytes) : rest_(bytes) {}

  std::uint64_t number() {
    std::uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<unsigned char>(rest_.front());
      rest_.remove_prefix(1);
      value |= std::uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
    sound_ = false;
    return 0;
  }

  std::string word() {
    const std::size_t size = count();
    std::string value(rest_.substr(0, size));
    rest_.remove_prefix(size);
    return value;
  }

  std::vector<std::int64_t> numbers() {
    std::vector<std::int64_t> values(count());
    for (std::int64_t& value : values) value = static_cast<std::int64_t>(number());
    return values;
  }

  /// Whether everything asked for was there, and nothing is left.
  [[nodiscard]] bool read_exactly() const { return sound_ && rest_.empty(); }

 private:
  std::size_t count() {
    const std::uint64_t size = number();
    sound_ = sound_ && size <= rest_.size();
    return sound_ ? size : 0;
  }

  std::string_view rest_;
  bool sound_ = true;
};

}  // namespace runner
