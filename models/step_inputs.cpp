#include "models/step_inputs.h"

#include <algorithm>

namespace runner::models {

StepInputs::StepInputs(const Context& context, const std::vector<NamedDesc>& descs)
    : tokens_(descs[0].shape[1]),
      host_({descs.begin(), descs.begin() + 5}),
      device_(context.allocate(host_.bytes().bytes())) {}

TensorList StepInputs::tensors() const {
  TensorList list;
  for (const NamedTensor& own : host_.within(device_)) list.push_back(own.tensor);
  return list;
}

void StepInputs::upload(const std::vector<TokenIds>& tokens,
                        const std::vector<std::int64_t>& lengths, Stream stream) const {
  const auto ids = host_.values<std::int64_t>("input_ids");
  const auto positions = host_.values<std::int64_t>("position_ids");
  const auto last_row = [&](std::int64_t b) { return b * tokens_ + std::ssize(tokens[b]) - 1; };
  const auto busy = std::ranges::find_if(tokens, [](const TokenIds& own) { return !own.empty(); });
  for (std::int64_t b = 0; b < std::ssize(tokens); ++b) {
    const std::int64_t count = std::ssize(tokens[b]);
    const std::int64_t row = b * tokens_;
    for (std::int64_t t = 0; t < tokens_; ++t) {
      ids[row + t] = t < count ? tokens[b][t] : 0;
      positions[row + t] = t < count ? lengths[b] + t : -1;
    }
    // An idle sequence attends to nothing, which spares reading its cache.
    const std::int64_t keys = count > 0 ? lengths[b] + count : 0;
    // It borrows a real token's logits, since those of padding need not be finite.
    const std::int64_t last = last_row(count > 0 ? b : busy - tokens.begin());
    host_.values<std::int32_t>("kv_lengths")[b] = static_cast<std::int32_t>(keys);
    host_.values<std::int32_t>("query_lengths")[b] = static_cast<std::int32_t>(count);
    host_.values<std::int32_t>("last_rows")[b] = static_cast<std::int32_t>(last);
  }
  copy(device_, host_.bytes(), stream);
}

SamplingInputs::SamplingInputs(const Context& context, std::int64_t batch) {
  for (const DType dtype : {DType::i64, DType::f32, DType::i64, DType::f32}) {
    host_.push_back(Tensor::host(dtype, {batch}));
    device_.push_back(context.empty(dtype, {batch}));
  }
  for (std::int64_t b = 0; b < batch; ++b) set(b, {});
}

void SamplingInputs::append_to(TensorList& inputs) const {
  for (const Tensor& tensor : device_) inputs.push_back(tensor);
}

void SamplingInputs::set(std::size_t sequence, const Sampling& sampling) {
  static_cast<std::uint64_t*>(host_[0].data())[sequence] = sampling.seed;
  static_cast<float*>(host_[1].data())[sequence] = sampling.temperature;
  static_cast<std::int64_t*>(host_[2].data())[sequence] = sampling.top_k;
  static_cast<float*>(host_[3].data())[sequence] = sampling.top_p;
  stale_ = true;
}

void SamplingInputs::upload(Stream stream) {
  for (std::size_t i = 0; stale_ && i < host_.size(); ++i) copy(device_[i], host_[i], stream);
  stale_ = false;
}

}  // namespace runner::models
