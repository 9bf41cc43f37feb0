#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "runner/dtype.h"

namespace runner::models {

/// Reads one of a folder's JSON files, and puts its path before any Error that `work` throws.
template <class Work>
auto with_json_file(const std::filesystem::path& path, const Work& work) {
  constexpr std::size_t max_bytes = std::size_t{64} << 20U;
  return in_file(path, [&] { return work(read_json(path, max_bytes)); });
}

/// An object of options that notes which keys were asked for, so that none goes unheeded.
/// A key whose value is null counts as absent.
class ConfigReader {
 public:
  explicit ConfigReader(const Json& object);

  const Json* find(std::string_view key);
  const Json& at(std::string_view key);
  /// Without a fallback, the key is required.
  std::int64_t integer(std::string_view key, std::optional<std::int64_t> fallback = {});
  double number(std::string_view key, std::optional<double> fallback = {});
  bool boolean(std::string_view key, bool fallback);
  /// The first of `supported` is the default.
  std::string choice(std::string_view key, std::initializer_list<std::string_view> supported);
  /// From "dtype", or from the older "torch_dtype".
  DType dtype();

  /// Refuses any value but this one.
  void require(std::string_view key, const Json& supported);
  /// For keys that have no bearing on the outputs.
  void skip(std::initializer_list<std::string_view> keys);
  /// Deals with the keys that any model's config.json may have.
  void check_common_keys();
  /// Refuses a key that nothing asked for.
  void finish() const;

 private:
  const Json& object_;
  std::vector<std::string> known_;
};

/// Checks on a config's struct, which need not have come from a file.
void check_size(std::string_view name, std::int64_t size);
void check_dtype(DType dtype);
void check_eps(std::string_view name, double eps);

}  // namespace runner::models
