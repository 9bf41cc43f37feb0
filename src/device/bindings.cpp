#include "runner/bindings.h"

#include <bit>
#include <iterator>

#include "src/base/format.h"
#include "src/base/suggest.h"

namespace runner {

NamedTensor::NamedTensor(const TensorDesc& desc) {
  if (!std::has_single_bit(desc.alignment)) {
    fail(Code::argument, "the alignment {} is not a power of two", desc.alignment);
  }
  tensor.desc_ = TensorDesc(desc.dtype, desc.shape, desc.strides);
  tensor.desc_.alignment = std::min(desc.alignment, max_alignment);
}

NamedTensor::NamedTensor(std::string key, const TensorDesc& desc) : NamedTensor(desc) {
  name = std::move(key);
}

TensorList::TensorList(std::initializer_list<NamedTensor> entries) {
  for (const NamedTensor& entry : entries) push_back(entry);
}

TensorList::TensorList(const std::vector<Tensor>& tensors) {
  for (const Tensor& tensor : tensors) push_back(tensor);
}

TensorList::TensorList(const TensorMap& tensors) {
  for (const auto& [name, tensor] : tensors) push_back({name, tensor});
}

void TensorList::push_back(NamedTensor entry) {
  if (many_.empty() && count_ < few_.size()) {
    few_[count_++] = std::move(entry);
    return;
  }
  if (many_.empty()) {
    many_.assign(std::make_move_iterator(few_.begin()), std::make_move_iterator(few_.end()));
    count_ = 0;
  }
  many_.push_back(std::move(entry));
}

const Tensor& TensorList::operator[](std::size_t index) const {
  if (index >= size()) fail(Code::argument, "there is no tensor {} in a list of {}", index, size());
  return begin()[index].tensor;
}

const Tensor& TensorList::at(std::string_view name) const {
  for (const NamedTensor& entry : *this) {
    if (entry.name == name) return entry.tensor;
  }
  std::vector<std::string> names;
  for (const NamedTensor& entry : *this) names.push_back(entry.name);
  fail(Code::argument, "there is no tensor '{}' in the list{}", name, suggest(name, names));
}

Workspace::Workspace(void* address, std::size_t size, Device where)
    : memory(Tensor::borrow(address, {DType::u8, {static_cast<std::int64_t>(size)}}, where)) {}

}  // namespace runner
