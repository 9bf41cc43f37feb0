#include "models/packed_tensors.h"

#include <cstring>
#include <utility>

#include "src/base/arithmetic.h"

namespace runner::models {

PackedTensors::PackedTensors(std::vector<NamedDesc> descs) : descs_(std::move(descs)) {
  std::size_t bytes = 0;
  for (const NamedDesc& desc : descs_) {
    offsets_.push_back(bytes);
    bytes += round_up(desc.bytes(), max_alignment);
  }
  host_ = Tensor::host(DType::u8, {static_cast<std::int64_t>(bytes)});
  std::memset(host_.data(), 0, bytes);
}

TensorList PackedTensors::within(const Tensor& buffer) const {
  TensorList list;
  for (std::size_t i = 0; i < descs_.size(); ++i)
    list.push_back({descs_[i].name, buffer.view(descs_[i], offsets_[i])});
  return list;
}

Tensor GrowingBuffer::take(const Context& context, std::size_t bytes, Stream stream) {
  if (memory_.data() == nullptr || memory_.bytes() < bytes) {
    constexpr std::size_t least = 1 << 16;
    context.synchronize(stream);
    memory_ = {};
    memory_ = context.allocate(bytes + bytes / 8 + least);
  }
  return memory_.view({DType::u8, {static_cast<std::int64_t>(bytes)}});
}

}  // namespace runner::models
