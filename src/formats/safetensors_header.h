#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runner/dtype.h"

// A safetensors file is a little-endian u64, a JSON header of that many bytes, and the data.
namespace runner::safetensors {

inline constexpr std::size_t max_header_bytes = 100'000'000;
inline constexpr std::string_view metadata_key = "__metadata__";

struct Entry {
  std::string type;  ///< As the file spells it.
  std::vector<std::int64_t> shape;
  std::size_t offset = 0;  ///< From the start of the file.
  std::size_t bytes = 0;
};

using Entries = std::map<std::string, Entry, std::less<>>;

/// Checks that the header is sound and that its tensors lie apart, within `file`.
Entries read_header(std::string_view file);

std::string_view type_name(DType dtype);
std::optional<DType> dtype_named(std::string_view type);

}  // namespace runner::safetensors
