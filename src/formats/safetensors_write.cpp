#include <algorithm>
#include <nlohmann/json.hpp>

#include "runner/io.h"
#include "src/base/json.h"
#include "src/base/output_file.h"
#include "src/formats/safetensors_header.h"

namespace runner {
namespace {

using Item = const TensorMap::value_type*;

std::size_t dense_bytes(const Tensor& tensor) {
  return TensorDesc(tensor.dtype(), tensor.shape()).bytes();
}

std::string make_header(const std::vector<Item>& items) {
  // Some versions of transformers refuse a file that does not name its framework.
  JsonMembers header;
  header.emplace_back(safetensors::metadata_key, Json{{"format", "pt"}});
  std::size_t offset = 0;
  for (const Item item : items) {
    const auto& [name, tensor] = *item;
    if (name == safetensors::metadata_key) {
      fail(Code::argument, "safetensors reserves the name '{}'", name);
    }
    const std::size_t end = offset + dense_bytes(tensor);
    header.emplace_back(name, Json{{"dtype", safetensors::type_name(tensor.dtype())},
                                   {"shape", tensor.shape()},
                                   {"data_offsets", Json::array({offset, end})}});
    offset = end;
  }
  std::string result = compact(object_of(std::move(header)));
  while ((sizeof(std::uint64_t) + result.size()) % max_alignment != 0) result += ' ';
  if (result.size() > safetensors::max_header_bytes) {
    fail(Code::limit, "a header of {} bytes exceeds the limit of 100 MB", result.size());
  }
  return result;
}

}  // namespace

void save_safetensors(const std::filesystem::path& path, const TensorMap& tensors) {
  std::vector<Item> items;
  for (const auto& item : tensors) items.push_back(&item);
  // The format allows no gaps. With the widest types first, each tensor is aligned to its own.
  std::ranges::sort(items, [](Item a, Item b) {
    const std::size_t wide_a = size_of(a->second.dtype());
    const std::size_t wide_b = size_of(b->second.dtype());
    return wide_a != wide_b ? wide_a > wide_b : a->first < b->first;
  });
  const std::string header = in_file(path, [&] { return make_header(items); });
  const std::uint64_t header_bytes = header.size();

  OutputFile file(path);
  file.write(&header_bytes, sizeof header_bytes);
  file.write(header);
  for (const Item item : items) {
    const Tensor values = item->second.cpu();
    file.write(values.data(), dense_bytes(values));
  }
  file.commit();
}

}  // namespace runner
