#include "src/formats/safetensors_header.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "src/base/json.h"

namespace runner::safetensors {
namespace {

static_assert(std::endian::native == std::endian::little, "the data is used as it lies");

// In DType's order.
constexpr std::array<std::string_view, 9> type_names{"F32", "F16", "BF16", "F8_E4M3", "I8",
                                                     "U8",  "I32", "I64",  "BOOL"};

std::string_view header_text(std::string_view file) {
  if (file.starts_with("version https://git-lfs")) {
    fail(Code::format, "this is a Git LFS pointer, not the tensors; run `git lfs pull`");
  }
  if (file.starts_with("PK\3\4")) {
    fail(Code::format, "this is a zip archive, such as torch.save writes, not safetensors");
  }
  std::uint64_t size = 0;
  if (file.size() < sizeof size) {
    fail(Code::format, "truncated: {} bytes are too few for a safetensors file", file.size());
  }
  std::memcpy(&size, file.data(), sizeof size);
  file.remove_prefix(sizeof size);
  if (!file.empty() && file.front() != '{') fail(Code::format, "this is not a safetensors file");
  if (size > max_header_bytes) {
    fail(Code::limit, "a header of {} bytes exceeds the limit of 100 MB", size);
  }
  if (size > file.size()) {
    fail(Code::format, "truncated: the header has {} bytes, but only {} follow", size, file.size());
  }
  return file.substr(0, size);
}

void check_size(const Entry& entry, DType dtype, std::string_view what) {
  auto bytes = static_cast<std::int64_t>(size_of(dtype));
  for (const std::int64_t size : entry.shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) {
      fail(Code::limit, "{}: the byte size of [{}] overflows", what, join(entry.shape));
    }
  }
  if (static_cast<std::size_t>(bytes) != entry.bytes) {
    fail(Code::format, "{}: {}[{}] takes {} bytes, but its data_offsets span {}", what, dtype,
         join(entry.shape), bytes, entry.bytes);
  }
}

Entry read_entry(std::string_view name, const JsonField& json, std::size_t data_start,
                 std::size_t data_bytes) {
  const std::string what = text("tensor '{}'", name);
  Entry entry;
  entry.type = json.at("dtype", what).string(what + ": its dtype");
  for (const JsonField& size : json.at("shape", what).array(what + ": its shape")) {
    entry.shape.push_back(size.integer(what + ": a size"));
    if (entry.shape.back() < 0) fail(Code::format, "{} has a negative size", what);
  }
  const auto offsets = json.at("data_offsets", what).array(what + ": its data_offsets");
  if (offsets.size() != 2) fail(Code::format, "{} must have two data_offsets", what);
  const std::int64_t begin = offsets[0].integer(what + ": an offset");
  const std::int64_t end = offsets[1].integer(what + ": an offset");
  if (begin < 0 || end < begin) {
    fail(Code::format, "{}: the data_offsets [{}, {}] are not a range", what, begin, end);
  }
  entry.offset = data_start + static_cast<std::size_t>(begin);
  entry.bytes = static_cast<std::size_t>(end - begin);
  // A type that this library lacks is refused only if its tensor is asked for.
  if (const auto dtype = dtype_named(entry.type)) check_size(entry, *dtype, what);
  if (static_cast<std::size_t>(end) > data_bytes) {
    fail(Code::format, "truncated: {} ends at byte {} of the data, but there are only {}", what,
         end, data_bytes);
  }
  return entry;
}

void refuse_overlaps(const Entries& entries) {
  std::vector<const Entries::value_type*> placed;
  for (const auto& entry : entries) {
    if (entry.second.bytes > 0) placed.push_back(&entry);
  }
  std::ranges::sort(placed, {}, [](const auto* entry) { return entry->second.offset; });
  for (std::size_t i = 1; i < placed.size(); ++i) {
    const auto& [name, before] = *placed[i - 1];
    if (before.offset + before.bytes > placed[i]->second.offset) {
      fail(Code::format, "tensors '{}' and '{}' overlap", name, placed[i]->first);
    }
  }
}

}  // namespace

Entries read_header(std::string_view file) {
  const std::string_view source = header_text(file);
  const std::size_t data_start = sizeof(std::uint64_t) + source.size();
  const JsonField header = in_file("the header", [&] { return parse_json(source); });
  Entries entries;
  for (const auto& [name, json] : header.object("the header")) {
    if (name == metadata_key) continue;
    entries.emplace(name, read_entry(name, json, data_start, file.size() - data_start));
  }
  refuse_overlaps(entries);
  return entries;
}

std::string_view type_name(DType dtype) { return type_names.at(static_cast<std::size_t>(dtype)); }

std::optional<DType> dtype_named(std::string_view type) {
  const auto* const found = std::ranges::find(type_names, type);
  if (found == type_names.end()) return std::nullopt;
  return static_cast<DType>(found - type_names.begin());
}

}  // namespace runner::safetensors
