#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "runner/dtype.h"
#include "src/base/json.h"

namespace runner::models {

/// Reads JSON as Python writes it, in which NaN and Infinity may be bare.
JsonField read_python_json(const std::filesystem::path& path);

/// Reads one of a folder's JSON files, and puts its path before any Error that `work` throws.
template <class Work>
auto with_json_file(const std::filesystem::path& path, const Work& work) {
  return in_file(path, [&] { return work(read_python_json(path)); });
}

/// An object of options, read as transformers reads it. A key that transformers' model never looks
/// at is not looked at here either, so each one that it does look at must be read or refused.
class ConfigReader {
 public:
  explicit ConfigReader(JsonField object);

  /// For an option that may be null, which counts as absent.
  [[nodiscard]] std::optional<JsonField> find(std::string_view key) const;
  /// Whether the key is there, be it null.
  [[nodiscard]] bool has(std::string_view key) const;
  [[nodiscard]] JsonField at(std::string_view key) const;

  // These refuse a null. Without a fallback, the key is required.
  [[nodiscard]] std::int64_t integer(std::string_view key,
                                     std::optional<std::int64_t> fallback = {}) const;
  [[nodiscard]] double number(std::string_view key, std::optional<double> fallback = {}) const;
  [[nodiscard]] bool boolean(std::string_view key, bool fallback) const;
  [[nodiscard]] std::string word(std::string_view key, std::string_view fallback) const;
  /// The first of `supported` is the default.
  [[nodiscard]] std::string choice(std::string_view key,
                                   std::initializer_list<std::string_view> supported) const;
  /// From "dtype", or from the older "torch_dtype".
  [[nodiscard]] DType dtype() const;

  /// Refuses any value but null and this one, which is spelled as `compact` would.
  void require(std::string_view key, std::string_view supported) const;
  /// Checks the keys that transformers heeds in any model's config.json. Returns the model_type.
  std::string check_common_keys(std::initializer_list<std::string_view> model_types,
                                bool may_be_quantized = false) const;

 private:
  JsonField object_;
};

/// Checks on a config's struct, which need not have come from a file.
void check_size(std::string_view name, std::int64_t size);
void check_dtype(DType dtype);
void check_eps(std::string_view name, double eps);

}  // namespace runner::models
