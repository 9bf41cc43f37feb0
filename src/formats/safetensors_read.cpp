#include <algorithm>

#include "runner/io.h"
#include "src/base/mapped_file.h"
#include "src/base/read_file.h"
#include "src/base/suggest.h"
#include "src/formats/safetensors_header.h"

namespace runner {

struct SafetensorsFile::State {
  explicit State(const std::filesystem::path& file)
      : path(file), mapping(file), entries(safetensors::read_header(mapping.view())) {}

  std::filesystem::path path;
  MappedFile mapping;
  safetensors::Entries entries;
};

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path)
    : state_(in_file(path, [&] { return std::make_shared<State>(path); })) {}

std::vector<std::string> SafetensorsFile::names() const {
  std::vector<std::string> result;
  result.reserve(state_->entries.size());
  for (const auto& entry : state_->entries) result.push_back(entry.first);
  return result;
}

bool SafetensorsFile::contains(std::string_view name) const {
  return state_->entries.contains(name);
}

Tensor SafetensorsFile::at(std::string_view name) const {
  const auto found = state_->entries.find(name);
  if (found == state_->entries.end()) {
    fail(Code::argument, "{}: there is no tensor '{}'{}", state_->path, name,
         suggest(name, names()));
  }
  const safetensors::Entry& entry = found->second;
  return in_file(text("{}: tensor '{}'", state_->path, name), [&] {
    const auto dtype = safetensors::dtype_named(entry.type);
    if (!dtype) fail(Code::unsupported, "the type {} is not supported", entry.type);
    const TensorDesc desc(*dtype, entry.shape);
    std::byte* data = state_->mapping.data() + entry.offset;
    const std::span bytes(data, entry.bytes);
    if (*dtype == DType::boolean &&
        std::ranges::any_of(bytes, [](std::byte value) { return value > std::byte{1}; })) {
      fail(Code::format, "a bool is neither 0 nor 1");
    }
    // The format promises no alignment, and kernels need that of an element.
    if (entry.offset % size_of(*dtype) != 0) return Tensor::from_bytes(*dtype, desc.shape, bytes);
    return Tensor::borrow(data, desc, Device::cpu(), state_);
  });
}

TensorMap load_safetensors(const Context& context, const std::filesystem::path& path) {
  const SafetensorsFile file(path);
  TensorMap tensors;
  for (const std::string& name : file.names()) {
    const Tensor stored = file.at(name);
    const Tensor loaded = context.empty(stored.dtype(), stored.shape());
    copy(loaded, stored);
    tensors.emplace(name, loaded);
  }
  context.synchronize();
  return tensors;
}

}  // namespace runner
