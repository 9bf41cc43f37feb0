#include "src/passes/precision/weights.h"

#include <utility>
#include <vector>

#include "src/base/elements.h"
#include "src/context/case_key.h"

namespace runner::precision {
namespace {

double sampled_root_mean_square(const Tensor& host) {
  const std::int64_t count = std::min<std::int64_t>(host.numel(), 4096);
  double squares = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    // Multiples of a large prime keep to no row or column.
    const auto value = load_element<float>(host.data(), host.dtype(), i * 15485863 % host.numel());
    squares += static_cast<double>(value) * value;
  }
  return count == 0 ? 0 : std::sqrt(squares / static_cast<double>(count));
}

Tensor divided(const Tensor& tensor, double divisor) {
  std::vector<float> values = tensor.to_vector<float>();
  for (float& value : values) value /= static_cast<float>(divisor);
  return Tensor::from(tensor.shape(), values);
}

}  // namespace

Weights::Entry& Weights::entry(const Tensor& tensor) {
  std::pair<const void*, std::string> key{tensor.data(), {}};
  KeyWriter writer(key.second);
  write_desc(writer, tensor.desc());
  if (const auto found = entries_.find(key); found != entries_.end()) return found->second;

  Entry entry{target_, tensor};
  if (target_ != DType::f32) {
    const Tensor host = tensor.cpu();
    entry.range = finite_range(host.data(), host.dtype(), host.numel());
    entry.root_mean_square = sampled_root_mean_square(host);
    if (!fits(entry.range.largest(), target_)) {
      entry.dtype = DType::f32;
    } else if (tensor.dtype() != target_) {
      // Nearly all weights end in the target type, so the copy on the host serves for that too.
      entry.tensor = context_.to_device(host, target_);
    }
  }
  return entries_.emplace(std::move(key), std::move(entry)).first->second;
}

Tensor Weights::converted(const Tensor& tensor) {
  Entry& own = entry(tensor);
  if (own.divisor != 1) {
    own.tensor = context_.to_device(divided(tensor, std::exchange(own.divisor, 1)), own.dtype);
  } else if (own.tensor.dtype() != own.dtype) {
    own.tensor = tensor.dtype() == own.dtype ? tensor : context_.to_device(tensor, own.dtype);
  }
  return own.tensor;
}

}  // namespace runner::precision
